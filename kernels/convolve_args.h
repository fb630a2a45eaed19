// The arguments of the kernel in convolve.h.
#ifndef FLIMFAST_KERNELS_CONVOLVE_ARGS_H_
#define FLIMFAST_KERNELS_CONVOLVE_ARGS_H_

#include "common.h"

namespace flimfast {

// A pass over the points. Radix 1 stands for the filter.
struct alignas(16) FourierPass {
  int radix;
  int apart;       // The distance between the points of a butterfly.
  int begin, end;  // Its steps.
};

// A butterfly's first point and first factor, or the two points that the filter mixes.
struct alignas(8) FourierStep {
  int point;
  int other;
};

struct ConvolveArgs {
  const void* curves;     // (rows, bins)
  float* out;             // (rows, bins). May be `curves`, but must not overlap it otherwise.
  const int* passes;      // FourierPass: those of the forward transform, then the filter.
  const int* steps;       // FourierStep
  const float* twiddles;  // Complex
  const float* filter;    // Complex: A[k], B[k], A[-k], B[-k] for each of the filter's steps.
  float* workspace;       // CUDA: for each block, where shared memory is too small.
  Index rows;
  int bins;
  int points;  // Twice this is `bins`, or else so much more that the curves are padded with zeros.
  int forward_passes;
  int block_rows;  // CUDA: the curves that a block holds, a power of two.
  int dtype;
};

}  // namespace flimfast

#endif  // FLIMFAST_KERNELS_CONVOLVE_ARGS_H_
