// totals[region, bin] += the counts in that bin of the region's finite rows.
#ifndef FLIMFAST_KERNELS_POOL_H_
#define FLIMFAST_KERNELS_POOL_H_

#include "pool_args.h"
#include "runs.h"

namespace flimfast::FF_TARGET {

// The narrowest type that sums a Count exactly. Doubles are exact up to 2^53.
template <class Count>
struct Pooling {
  using Partial = double;
};
template <>
struct Pooling<u8> {
  using Partial = u32;
};
template <>
struct Pooling<u16> {
  using Partial = u32;
};
template <>
struct Pooling<u32> {
  using Partial = Index;
};

template <class Count>
constexpr bool kMayBeNan = Count(0.5) != 0;

template <class Count>
FF_INLINE bool may_be_flawed(const PoolArgs& args) {
  return kMayBeNan<Count> || (Count(-1) > 0 && args.skip_saturated);
}

// Whether any of row[first], row[first + step], ... is NaN, infinite or saturated.
template <class Count>
FF_INLINE bool any_flawed(const Count* row, int first, int step, int bins) {
  if constexpr (kMayBeNan<Count>) {
    int found = 0;
    for (int bin = first; bin < bins; bin += step) found |= row[bin] * 0 != 0 ? -1 : 0;
    return found;
  } else {
    Count highest = 0;
    for (int bin = first; bin < bins; bin += step) highest = vmax(highest, row[bin]);
    return highest == Count(-1);
  }
}

// The region of a row, or -1.
FF_INLINE int region_of(const PoolArgs& args, Index row) {
  if (!args.labels) return args.regions == 1 ? 0 : int((args.first_row + row) / args.group_rows);
  return u32(args.labels[row]) < u32(args.regions) ? args.labels[row] : -1;
}

template <int kRun, class Count, class Partial>
FF_INLINE void add_counts(const Count* __restrict__ counts, Partial* __restrict__ partial) {
  FF_UNROLL
  for (int i = 0; i < kRun; ++i) partial[i] += counts[i];
}

}  // namespace flimfast::FF_TARGET

#endif  // FLIMFAST_KERNELS_POOL_H_
