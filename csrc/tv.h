// The total-variation solver on the CPU.
#pragma once

#include "csrc/cpu.h"
#include "kernels/tv_args.h"

namespace flimfast {

// Throws std::invalid_argument for a size, channel count or setting that the solver cannot take.
// The pointers and the number of scenes are not looked at.
void check_tv_settings(const TvArgs& args);

// Solves every scene. It checks the settings and the pointers first.
void run_tv(const TvArgs& args, const Cpu& cpu);

}  // namespace flimfast
