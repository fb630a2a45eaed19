// Lifetimes from the channel images of single-pixel scenes, on the CPU.
#pragma once

#include "csrc/cpu.h"
#include "kernels/readout_args.h"

namespace flimfast {

void run_readout(const ReadoutArgs& args, const Cpu& cpu);

}  // namespace flimfast
