#include <pybind11/stl.h>

#include <cstring>

#include "csrc/python/binding.h"

namespace flimfast::python {
namespace {

std::vector<void (*)(py::module_&)>& bindings() {
  static std::vector<void (*)(py::module_&)> all;
  return all;
}

// One thread cannot fill pinned memory as fast as a GPU empties it.
void copy_bytes(const py::array& target, const py::array& source, const Cpu& cpu) {
  if (target.nbytes() != source.nbytes()) throw py::value_error("The sizes differ.");
  char* to = static_cast<char*>(address_of(target));
  const char* from = static_cast<const char*>(address_of(source));
  const Index bytes = source.nbytes();
  const py::gil_scoped_release released;
  parallel_for(cpu, bytes, 2 << 20, 0, [=](Index begin, Index end, void*) {
    std::memcpy(to + begin, from + begin, end - begin);
  });
}

}  // namespace

Binding::Binding(void (*bind)(py::module_&)) { bindings().push_back(bind); }

void* address_of(py::handle array) {
  if (array.is_none()) return nullptr;
  if (py::isinstance<py::array>(array)) {
    const auto host = py::reinterpret_borrow<py::array>(array);
    if (host.flags() & py::array::c_style) return const_cast<void*>(host.data());
  } else if (array.attr("flags").attr("c_contiguous").cast<bool>()) {
    return reinterpret_cast<void*>(array.attr("data").attr("ptr").cast<std::uintptr_t>());
  }
  throw py::value_error("A kernel takes C-contiguous arrays only.");
}

PYBIND11_MODULE(_core, module) {
  module.doc() = "The CPU kernels. Only flimfast.backend calls them, having checked the arguments.";
  py::class_<Cpu>(module, "Cpu")
      .def(py::init<int, const std::string&>())
      .def_readonly("threads", &Cpu::threads)
      .def_property_readonly("target", &Cpu::target_name)
      .def_property_readonly("lanes", &Cpu::lanes);
  module.def("available_targets", &available_targets);
  module.def("copy_bytes", &copy_bytes);
  for (const auto bind : bindings()) bind(module);
}

}  // namespace flimfast::python
