// The Walsh-Hadamard transform along the middle axis of an (outer, length, inner) array.
#ifndef FLIMFAST_KERNELS_HADAMARD_ARGS_H_
#define FLIMFAST_KERNELS_HADAMARD_ARGS_H_

#include "common.h"

namespace flimfast {

struct HadamardArgs {
  const float* source;
  float* target;    // May be `source`, but must not overlap it otherwise.
  const int* rows;  // CPU: the natural row of each coefficient, or null for natural order.
  Index outer;
  Index length;  // A power of two.
  Index inner;
  Index tile_width;  // The columns that a thread's or a block's tile holds.
  float scale;
  int adjoint;  // The source, and not the target, is in the order of `rows`.
};

}  // namespace flimfast

#endif  // FLIMFAST_KERNELS_HADAMARD_ARGS_H_
