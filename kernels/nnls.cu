// A thread solves one problem.
#include "nnls.h"

namespace flimfast::cuda {

__global__ void nnls(NnlsArgs args) {
  const Index problem = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (problem < args.problems) solve_nnls(args, problem);
}

}  // namespace flimfast::cuda
