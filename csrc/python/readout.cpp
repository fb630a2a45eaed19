#include "csrc/readout.h"

#include "csrc/python/binding.h"

namespace flimfast::python {

static const Binding readout_binding([](py::module_& module) {
  Struct<ReadoutArgs>(module, "ReadoutArgs")
      .field("images", &ReadoutArgs::images)
      .field("mixes", &ReadoutArgs::mixes)
      .field("noise", &ReadoutArgs::noise)
      .field("ratios", &ReadoutArgs::ratios)
      .field("knots", &ReadoutArgs::knots)
      .field("lifetimes", &ReadoutArgs::lifetimes)
      .field("errors", &ReadoutArgs::errors)
      .field("workspace", &ReadoutArgs::workspace)
      .field("scenes", &ReadoutArgs::scenes)
      .field("size", &ReadoutArgs::size)
      .field("channels", &ReadoutArgs::channels)
      .field("knot_count", &ReadoutArgs::knot_count)
      .field("passes", &ReadoutArgs::passes)
      .field("reach", &ReadoutArgs::reach)
      .field("threshold", &ReadoutArgs::threshold)
      .field("edge_share", &ReadoutArgs::edge_share)
      .run("run_readout", run_readout);
  module.def("readout_workspace",
             [](const Packed<ReadoutArgs>& packed) { return FF_READOUT_WORKSPACE(packed.args); });
});

}  // namespace flimfast::python
