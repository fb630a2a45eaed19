// The arguments of the kernel in weighted_sum.h.
#ifndef FLIMFAST_KERNELS_WEIGHTED_SUM_ARGS_H_
#define FLIMFAST_KERNELS_WEIGHTED_SUM_ARGS_H_

#include "common.h"

namespace flimfast {

struct WeightedSumArgs {
  const void* counts;    // (rows, bins)
  const float* weights;  // (groups, sums, bins)
  float* out;            // (rows, sums)
  Index rows;
  Index first_row;   // Where this chunk begins among the rows of all groups.
  Index group_rows;  // How many rows share a table of weights.
  int bins;
  int sums;
  int dtype;
};

// Rows that are weighed together, so that a weight is loaded once for all of them.
constexpr int kWeighedRows = 4;

}  // namespace flimfast

#endif  // FLIMFAST_KERNELS_WEIGHTED_SUM_ARGS_H_
