#include "kernels/weighted_sum.h"

namespace flimfast::FF_TARGET {
namespace {

template <int kRun>
FF_INLINE Floats fold(Floats a, Floats b) {
  return shuffle<Interleave<kRun, 4, 0>>(a, b) + shuffle<Interleave<kRun, 4, 1>>(a, b);
}

template <int kApart>
struct Rotate {
  static constexpr int source(int i) { return (i + kApart) % kLanes; }
};

// The sums of four vectors, in the first four lanes.
FF_INLINE Floats sum_four(Floats a, Floats b, Floats c, Floats d) {
  Floats sums = fold<2>(fold<1>(a, b), fold<1>(c, d));
  if constexpr (kLanes >= 16) sums += shuffle<Rotate<8>>(sums, sums);
  if constexpr (kLanes >= 8) sums += shuffle<Rotate<4>>(sums, sums);
  return sums;
}

struct LaneNumber {
  Floats value;
  LaneNumber() {
    for (int i = 0; i < kLanes; ++i) value[i] = i;
  }
};

template <class Count, int kSums>
void weigh_rows(const WeightedSumArgs& args, Index group, Index row, int count, int first) {
  const Weighing<Count, kSums> weighing(args, group, row, count, first);
  const int bins = args.bins;
  Floats totals[kSums] = {};
  if (bins < kLanes) {
    float sums[kWeighedRows][kSums] = {};
    for (int bin = 0; bin < bins; ++bin) weighing.template add<1>(bin, sums);
    for (int k = 0; k < kSums; ++k)
      totals[k] = Floats{sums[0][k], sums[1][k], sums[2][k], sums[3][k]};
  } else {
    Floats sums[kWeighedRows][kSums] = {};
    // Four interleaved rows defeat the hardware's prefetcher, so later rows are asked for in order.
    constexpr Index kStepBytes = kWeighedRows * sizeof(Count);
    const Index ahead = vmax<Index>(kStepBytes * bins, 2048);
    int bin = 0;
    for (; bin + kLanes <= bins; bin += kLanes) {
      FF_UNROLL
      for (Index byte = 0; byte < kStepBytes * kLanes; byte += 64) {
        prefetch_bytes(weighing.rows[0], ahead + kStepBytes * bin + byte);
      }
      weighing.template add<1>(bin, sums);
    }
    if (bin < bins) {
      weighing.template add<1>(bins - kLanes, sums,
                               LaneNumber().value >= float(kLanes - bins + bin));
    }
    FF_UNROLL
    for (int k = 0; k < kSums; ++k)
      totals[k] = sum_four(sums[0][k], sums[1][k], sums[2][k], sums[3][k]);
  }
  float* out = args.out + row * args.sums + first;
  for (int r = 0; r < count; ++r, out += args.sums) {
    for (int k = 0; k < kSums; ++k) out[k] = totals[k][r];
  }
}

template <class Count>
void weigh_range(const WeightedSumArgs& args, Index row, Index end) {
  Index group = (args.first_row + row) / args.group_rows;
  for (; row < end; ++group) {
    const Index group_end = vmin((group + 1) * args.group_rows - args.first_row, end);
    for (int count; row < group_end; row += count) {
      count = int(vmin<Index>(kWeighedRows, group_end - row));
      // Three sums of four rows fill sixteen registers.
      int first = 0;
      for (; first + 3 <= args.sums; first += 3)
        weigh_rows<Count, 3>(args, group, row, count, first);
      if (args.sums - first == 2) weigh_rows<Count, 2>(args, group, row, count, first);
      if (args.sums - first == 1) weigh_rows<Count, 1>(args, group, row, count, first);
    }
  }
}

}  // namespace

void weigh(const WeightedSumArgs& args, Index begin, Index end) {
  switch (args.dtype) {
    case kUint8:
      return weigh_range<u8>(args, begin, end);
    case kUint16:
      return weigh_range<u16>(args, begin, end);
    case kUint32:
      return weigh_range<u32>(args, begin, end);
    default:
      return weigh_range<float>(args, begin, end);
  }
}

}  // namespace flimfast::FF_TARGET
