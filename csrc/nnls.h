// Small non-negative least-squares problems on the CPU.
#pragma once

#include "csrc/cpu.h"
#include "kernels/nnls_args.h"

namespace flimfast {

// Throws std::invalid_argument for more than kNnlsMostUnknowns unknowns.
void run_nnls(const NnlsArgs& args, const Cpu& cpu);

}  // namespace flimfast
