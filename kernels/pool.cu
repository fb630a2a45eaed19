#include "pool.h"

namespace flimfast::cuda {

constexpr int kSlabRows = 64;
constexpr int kRowsInFlight = 4;

// A block takes at most kMostPartialRows rows, a slab at a time. A thread keeps the sums of kRun
// bins in registers, and adds them to the totals when its region changes.
template <class Count, int kRun>
__global__ void __launch_bounds__(256) pool(const PoolArgs args) {
  int* regions = shared_memory<int>();
  const Count* counts = static_cast<const Count*>(args.counts);
  const int thread = threadIdx.x, threads = blockDim.x, bins = args.bins;
  const Index block_rows = (args.rows + gridDim.x - 1) / gridDim.x;
  const Index begin = blockIdx.x * block_rows, end = vmin(begin + block_rows, args.rows);
  const int columns = vmin(bins / kRun, threads);
  const int stripes = threads / columns, stripe = thread / columns;

  for (int first_bin = 0; first_bin < bins; first_bin += columns * kRun) {
    const int bin = first_bin + thread % columns * kRun;
    typename Pooling<Count>::Partial partial[kRun] = {};
    int region = -1;
    const auto flush = [&] {
      FF_UNROLL
      for (int i = 0; i < kRun; ++i) {
        if (partial[i] != 0)
          atomicAdd(args.totals + Index(region) * bins + bin + i, double(partial[i]));
        partial[i] = 0;
      }
    };

    for (Index slab = begin; slab < end; slab += kSlabRows) {
      const int rows = int(vmin<Index>(kSlabRows, end - slab));
      __syncthreads();
      if (may_be_flawed<Count>(args)) {
        for (int row = thread / kWarp; row < rows; row += threads / kWarp) {
          const bool flawed = __any_sync(
              kWholeWarp, any_flawed(counts + (slab + row) * bins, thread % kWarp, kWarp, bins));
          if (thread % kWarp == 0) regions[row] = flawed ? -1 : region_of(args, slab + row);
        }
      } else {
        for (int row = thread; row < rows; row += threads)
          regions[row] = region_of(args, slab + row);
      }
      __syncthreads();
      if (stripe >= stripes || bin >= bins) continue;

      for (int first = stripe; first < rows; first += kRowsInFlight * stripes) {
        Run<Count, kRun> runs[kRowsInFlight];
        FF_UNROLL
        for (int i = 0; i < kRowsInFlight; ++i) {
          const Index row = slab + vmin(first + i * stripes, rows - 1);
          runs[i] = load_run<Count, kRun>(counts + row * bins + bin);
        }
        FF_UNROLL
        for (int i = 0; i < kRowsInFlight; ++i) {
          const int row = first + i * stripes;
          if (row >= rows || regions[row] < 0) continue;
          if (regions[row] != region) flush();
          region = regions[row];
          add_counts<kRun>(runs[i].at, partial);
        }
      }
    }
    flush();
  }
}

#ifndef __CUDACC_RTC__
template __global__ void pool<unsigned char, 8>(PoolArgs);
template __global__ void pool<unsigned char, 1>(PoolArgs);
template __global__ void pool<unsigned short, 8>(PoolArgs);
template __global__ void pool<unsigned short, 1>(PoolArgs);
template __global__ void pool<unsigned, 4>(PoolArgs);
template __global__ void pool<unsigned, 1>(PoolArgs);
template __global__ void pool<float, 4>(PoolArgs);
template __global__ void pool<float, 1>(PoolArgs);
template __global__ void pool<double, 1>(PoolArgs);
#endif

}  // namespace flimfast::cuda
