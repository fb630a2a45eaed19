// A block solves one scene at a time, in shared memory where the scene fits.
#include "tv.h"

namespace flimfast::cuda {

template <bool kShared>
__global__ void __launch_bounds__(512, 2) tv(TvArgs args) {
  float* const workspace =
      kShared ? shared_memory<float>() : args.workspace + Index(blockIdx.x) * FF_TV_WORKSPACE(args);
  for (Index scene = blockIdx.x; scene < args.scenes; scene += gridDim.x) {
    TvSolver<float>(args, scene, workspace).solve();
  }
}

#ifndef __CUDACC_RTC__
template __global__ void tv<true>(TvArgs);
template __global__ void tv<false>(TvArgs);
#endif

}  // namespace flimfast::cuda
