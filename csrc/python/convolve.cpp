#include "csrc/convolve.h"

#include "csrc/python/binding.h"

namespace flimfast::python {
namespace {

// One row for each item of `table`.
template <class Scalar, class Item>
py::array to_array(const std::vector<Item>& table) {
  const py::ssize_t rows = table.size(), columns = sizeof(Item) / sizeof(Scalar);
  return py::array_t<Scalar>({rows, columns}, reinterpret_cast<const Scalar*>(table.data()));
}

py::tuple convolution_tables(const py::array_t<double, py::array::c_style>& irf, int radix) {
  const ConvolutionTables tables(irf.data(), int(irf.size()), radix);
  return py::make_tuple(tables.points, to_array<int>(tables.passes), to_array<int>(tables.steps),
                        to_array<float>(tables.twiddles), to_array<float>(tables.filter));
}

const Binding convolve_binding([](py::module_& module) {
  using Args = ConvolveArgs;
  Struct<Args>(module, "ConvolveArgs")
      .field("curves", &Args::curves)
      .field("out", &Args::out)
      .field("passes", &Args::passes)
      .field("steps", &Args::steps)
      .field("twiddles", &Args::twiddles)
      .field("filter", &Args::filter)
      .field("workspace", &Args::workspace)
      .field("rows", &Args::rows)
      .field("bins", &Args::bins)
      .field("points", &Args::points)
      .field("forward_passes", &Args::forward_passes)
      .field("block_rows", &Args::block_rows)
      .field("dtype", &Args::dtype)
      .run("convolve", &convolve);
  module.def("convolution_tables", &convolution_tables);
  module.attr("MOST_CONVOLVED_BINS") = kMostConvolvedBins;
});

}  // namespace
}  // namespace flimfast::python
