// The arguments of the non-negative least-squares solver. See nnls.h.
#ifndef FLIMFAST_KERNELS_NNLS_ARGS_H_
#define FLIMFAST_KERNELS_NNLS_ARGS_H_

#include "common.h"

namespace flimfast {

constexpr int kNnlsMostUnknowns = 16;

struct NnlsArgs {
  const double* gram = nullptr;   // (problems, unknowns, unknowns): A'A
  const double* right = nullptr;  // (problems, unknowns): A'b
  double* solution = nullptr;     // (problems, unknowns)
  Index problems = 0;
  int unknowns = 0;
  int bounded = 0;  // how many unknowns, from the first, must not be negative
};

}  // namespace flimfast

#endif  // FLIMFAST_KERNELS_NNLS_ARGS_H_
