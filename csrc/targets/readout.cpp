#include "kernels/readout.h"

namespace flimfast::FF_TARGET {

void readout_range(const ReadoutArgs& args, Index begin, Index end, void* memory) {
  float* const workspace = static_cast<float*>(memory);
  for (Index scene = begin; scene < end; ++scene) {
    if (args.size * args.size >= kLanes) {
      Readout<Floats>(args, scene, workspace).run();
    } else {
      Readout<float>(args, scene, workspace).run();
    }
  }
}

}  // namespace flimfast::FF_TARGET
