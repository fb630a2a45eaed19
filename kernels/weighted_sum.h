// sums[row, k] = sum over bins of counts[row, bin] * weights[group of the row, k, bin].
#ifndef FLIMFAST_KERNELS_WEIGHTED_SUM_H_
#define FLIMFAST_KERNELS_WEIGHTED_SUM_H_

#include "runs.h"
#include "weighted_sum_args.h"

namespace flimfast::FF_TARGET {

// Up to kWeighedRows rows of one group, and kSums of their sums. Where fewer are left, the last
// one stands in for the rest.
template <class Count, int kSums>
struct Weighing {
  const Count* rows[kWeighedRows];
  const float* weights[kSums];

  FF_INLINE Weighing(const WeightedSumArgs& args, Index group, Index row, int count, int sum) {
    FF_UNROLL
    for (int r = 0; r < kWeighedRows; ++r) {
      rows[r] = static_cast<const Count*>(args.counts) + (row + vmin(r, count - 1)) * args.bins;
    }
    FF_UNROLL
    for (int k = 0; k < kSums; ++k) {
      weights[k] = args.weights + (group * args.sums + vmin(sum + k, args.sums - 1)) * args.bins;
    }
  }

  // Adds kRun lanes of bins, from `bin` on, but not the lanes that `wanted` leaves out.
  template <int kRun, class V, class Mask = bool>
  FF_INLINE void add(int bin, V (&sums)[kWeighedRows][kSums], Mask wanted = true) const {
    Run<V, kRun> weight[kSums];
    FF_UNROLL
    for (int k = 0; k < kSums; ++k) weight[k] = load_run<V, kRun>(weights[k] + bin);
    FF_UNROLL
    for (int r = 0; r < kWeighedRows; ++r) {
      const Run<V, kRun> counts = load_run<V, kRun>(rows[r] + bin);
      FF_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const V count = wanted ? counts.at[i] : V{};
        FF_UNROLL
        for (int k = 0; k < kSums; ++k) sums[r][k] += count * weight[k].at[i];
      }
    }
  }
};

}  // namespace flimfast::FF_TARGET

#endif  // FLIMFAST_KERNELS_WEIGHTED_SUM_H_
