#include "csrc/weighted_sum.h"

#include "csrc/python/binding.h"

namespace flimfast::python {

static const Binding weighted_sum_binding([](py::module_& module) {
  using Args = WeightedSumArgs;
  Struct<Args>(module, "WeightedSumArgs")
      .field("counts", &Args::counts)
      .field("weights", &Args::weights)
      .field("out", &Args::out)
      .field("rows", &Args::rows)
      .field("first_row", &Args::first_row)
      .field("group_rows", &Args::group_rows)
      .field("bins", &Args::bins)
      .field("sums", &Args::sums)
      .field("dtype", &Args::dtype)
      .run("weighted_sum", &weighted_sum);
});

}  // namespace flimfast::python
