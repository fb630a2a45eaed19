#include "csrc/tv.h"

#include "csrc/python/binding.h"

namespace flimfast::python {

static const Binding tv_binding([](py::module_& module) {
  Struct<TvArgs>(module, "TvArgs")
      .field("spectra", &TvArgs::spectra)
      .field("precision", &TvArgs::precision)
      .field("noise", &TvArgs::noise)
      .field("images", &TvArgs::images)
      .field("iterations", &TvArgs::iterations)
      .field("workspace", &TvArgs::workspace)
      .field("scenes", &TvArgs::scenes)
      .field("size", &TvArgs::size)
      .field("channels", &TvArgs::channels)
      .field("most_iterations", &TvArgs::most_iterations)
      .field("nonnegative", &TvArgs::nonnegative)
      .field("adaptive", &TvArgs::adaptive)
      .field("weight", &TvArgs::weight)
      .field("coupling", &TvArgs::coupling)
      .field("tolerance", &TvArgs::tolerance)
      .run("run_tv", run_tv);
  module.def("tv_workspace",
             [](const Packed<TvArgs>& packed) { return FF_TV_WORKSPACE(packed.args); });
});

}  // namespace flimfast::python
