// A block holds `block_rows` curves, point by point. The threads of a warp do the same butterfly of
// different curves, so they share its factors and never meet in a bank.
#include "convolve.h"

namespace flimfast::cuda {

constexpr int kLoadsInFlight = 8;

// kRun: the bins of one access, 4 where rows are aligned to that and else 1.
template <int kRun, bool kShared>
__global__ void __launch_bounds__(256, 3) convolve(const ConvolveArgs args) {
  const int thread = threadIdx.x, bins = args.bins, block_rows = args.block_rows;
  const int pitch = block_rows > 2 ? block_rows + 1 : block_rows;
  const int row_bits = 31 - __clz(block_rows), members = blockDim.x >> row_bits;
  Complex<float>* tile = shared_memory<Complex<float>>();
  if constexpr (!kShared) {
    tile =
        reinterpret_cast<Complex<float>*>(args.workspace) + Index(blockIdx.x) * args.points * pitch;
  }

  // In global memory, eight threads read a curve side by side.
  const int curve = thread / 8 & (block_rows - 1);
  const int first_bin = kRun * (thread % 8 + (thread / 8 >> row_bits) * 8), step = kRun * members;
  const auto point = [&](int bin) { return tile + curve + (bin >> 1) * pitch; };

  for (Index row = Index(blockIdx.x) * block_rows; row < args.rows;
       row += Index(gridDim.x) * block_rows) {
    const Index start = (row + curve) * bins;
    const int filled = row + curve < args.rows ? bins : 0;
    for (int first = first_bin; first < 2 * args.points; first += kLoadsInFlight * step) {
      Run<float, kRun> runs[kLoadsInFlight] = {};
      with_dtype(args.dtype, args.curves, [&](auto curves) {
        FF_UNROLL
        for (int i = 0; i < kLoadsInFlight; ++i) {
          const int bin = first + i * step;
          if (bin < filled) runs[i] = load_run<float, kRun>(curves + start + bin);
        }
      });
      FF_UNROLL
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const int bin = first + i * step;
        if (bin >= 2 * args.points) continue;
        if constexpr (kRun == 1) {
          reinterpret_cast<float*>(point(bin))[bin & 1] = runs[i].at[0];
        } else {
          point(bin)[0] = {runs[i].at[0], runs[i].at[1]};
          if (bin + 2 < 2 * args.points) point(bin)[pitch] = {runs[i].at[2], runs[i].at[3]};
        }
      }
    }
    __syncthreads();

    convolve_points(args, Points<float>{tile + (thread & (block_rows - 1)), pitch,
                                        thread >> row_bits, members});

    // A thread stores the bins that it loads next, so no barrier is needed in between.
    float* target = args.out + start;
    for (int bin = first_bin; bin < filled; bin += step) {
      if constexpr (kRun == 1) {
        target[bin] = reinterpret_cast<float*>(point(bin))[bin & 1];
      } else {
        const Complex<float> a = point(bin)[0], b = point(bin)[pitch];
        store_run(target + bin, Run<float, 4>{{a.re, a.im, b.re, b.im}});
      }
    }
  }
}

#ifndef __CUDACC_RTC__
template __global__ void convolve<4, true>(ConvolveArgs);
template __global__ void convolve<1, true>(ConvolveArgs);
template __global__ void convolve<1, false>(ConvolveArgs);
#endif

}  // namespace flimfast::cuda
