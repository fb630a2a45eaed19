#include "weighted_sum.h"

namespace flimfast::cuda {

// A team of eight threads reads 128 bytes from each of four rows at a step.
constexpr int kWeighingTeam = 8;

template <class Count, int kRun, int kSums>
__global__ void __launch_bounds__(128) weighted_sum(const WeightedSumArgs args) {
  const int member = threadIdx.x % kWeighingTeam;
  // Teams are counted from the start of the first group, so that none straddles two groups.
  const Index group_teams = (args.group_rows + kWeighedRows - 1) / kWeighedRows;
  const Index team = (Index(blockIdx.x) * blockDim.x + threadIdx.x) / kWeighingTeam +
                     args.first_row / args.group_rows * group_teams +
                     args.first_row % args.group_rows / kWeighedRows;
  const Index group = team / group_teams, group_start = group * args.group_rows - args.first_row;
  const Index start = group_start + (team - group * group_teams) * kWeighedRows;
  const Index row = vmax<Index>(start, 0);
  const Index end = vmin(vmin(start + kWeighedRows, group_start + args.group_rows), args.rows);
  // A team without rows still takes part in the shuffles.
  const int count = int(vmax<Index>(end - row, 0)), bins = count ? args.bins : 0;

  for (int first = 0; first < args.sums; first += kSums) {
    const Weighing<Count, kSums> weighing(args, group, row, count, first);
    float sums[kWeighedRows][kSums] = {};
    constexpr int kStep = kWeighingTeam * kRun;
    int bin = member * kRun;
    for (; bin + kStep < bins; bin += 2 * kStep) {
      weighing.template add<kRun>(bin, sums);
      weighing.template add<kRun>(bin + kStep, sums);
    }
    if (bin < bins) weighing.template add<kRun>(bin, sums);

    // Each exchange halves the rows that a thread still holds. Member 2 r ends up with row r.
    const bool upper = member & 4, odd = member & 2;
    FF_UNROLL
    for (int k = 0; k < kSums; ++k) {
      const auto fold = [](bool second, float a, float b, int apart) {
        return (second ? b : a) + __shfl_xor_sync(kWholeWarp, second ? a : b, apart);
      };
      const float even_row = fold(upper, sums[0][k], sums[2][k], 4);
      const float odd_row = fold(upper, sums[1][k], sums[3][k], 4);
      float sum = fold(odd, even_row, odd_row, 2);
      sum += __shfl_xor_sync(kWholeWarp, sum, 1);
      if (member % 2 == k % 2 && member / 2 < count && first + k < args.sums) {
        args.out[(row + member / 2) * args.sums + first + k] = sum;
      }
    }
  }
}

#ifndef __CUDACC_RTC__
template __global__ void weighted_sum<unsigned char, 8, 3>(WeightedSumArgs);
template __global__ void weighted_sum<unsigned char, 8, 5>(WeightedSumArgs);
template __global__ void weighted_sum<unsigned char, 1, 3>(WeightedSumArgs);
template __global__ void weighted_sum<unsigned short, 8, 3>(WeightedSumArgs);
template __global__ void weighted_sum<unsigned short, 8, 5>(WeightedSumArgs);
template __global__ void weighted_sum<unsigned short, 1, 3>(WeightedSumArgs);
template __global__ void weighted_sum<unsigned, 4, 3>(WeightedSumArgs);
template __global__ void weighted_sum<unsigned, 4, 5>(WeightedSumArgs);
template __global__ void weighted_sum<unsigned, 1, 3>(WeightedSumArgs);
template __global__ void weighted_sum<float, 4, 3>(WeightedSumArgs);
template __global__ void weighted_sum<float, 4, 5>(WeightedSumArgs);
template __global__ void weighted_sum<float, 1, 3>(WeightedSumArgs);
#endif

}  // namespace flimfast::cuda
