#include "csrc/hadamard.h"

#include "csrc/python/binding.h"

namespace flimfast::python {

static const Binding hadamard_binding([](py::module_& module) {
  using Args = HadamardArgs;
  Struct<Args>(module, "HadamardArgs")
      .field("source", &Args::source)
      .field("target", &Args::target)
      .field("rows", &Args::rows)
      .field("outer", &Args::outer)
      .field("length", &Args::length)
      .field("inner", &Args::inner)
      .field("tile_width", &Args::tile_width)
      .field("scale", &Args::scale)
      .field("adjoint", &Args::adjoint)
      .run("hadamard", &hadamard);
  module.def("hadamard_rows", [](Index length, int order) {
    return py::array_t<int>(length,
                            hadamard_rows(length, static_cast<HadamardOrder>(order)).data());
  });
});

}  // namespace flimfast::python
