#pragma once

#include "csrc/cpu.h"
#include "kernels/weighted_sum_args.h"

namespace flimfast {

// For uint8, uint16, uint32 and float32 counts.
void weighted_sum(const WeightedSumArgs& args, const Cpu& cpu);

}  // namespace flimfast
