#include "csrc/nnls.h"

#include "csrc/python/binding.h"

namespace flimfast::python {

static const Binding nnls_binding([](py::module_& module) {
  Struct<NnlsArgs>(module, "NnlsArgs")
      .field("gram", &NnlsArgs::gram)
      .field("right", &NnlsArgs::right)
      .field("solution", &NnlsArgs::solution)
      .field("problems", &NnlsArgs::problems)
      .field("unknowns", &NnlsArgs::unknowns)
      .field("bounded", &NnlsArgs::bounded)
      .run("run_nnls", run_nnls);
});

}  // namespace flimfast::python
