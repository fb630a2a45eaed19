// A block reads one scene at a time, in shared memory where the scene fits.
#include "readout.h"

namespace flimfast::cuda {

template <bool kShared>
__global__ void __launch_bounds__(512) readout(ReadoutArgs args) {
  const Index own = Index(blockIdx.x) * FF_READOUT_WORKSPACE(args);
  float* const workspace = kShared ? shared_memory<float>() : args.workspace + own;
  for (Index scene = blockIdx.x; scene < args.scenes; scene += gridDim.x) {
    Readout<float>(args, scene, workspace).run();
  }
}

#ifndef __CUDACC_RTC__
template __global__ void readout<true>(ReadoutArgs);
template __global__ void readout<false>(ReadoutArgs);
#endif

}  // namespace flimfast::cuda
