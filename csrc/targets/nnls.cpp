#include "kernels/nnls.h"

namespace flimfast::FF_TARGET {

void nnls_range(const NnlsArgs& args, Index begin, Index end) {
  for (Index problem = begin; problem < end; ++problem) solve_nnls(args, problem);
}

}  // namespace flimfast::FF_TARGET
