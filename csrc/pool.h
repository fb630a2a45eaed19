#pragma once

#include "csrc/cpu.h"
#include "kernels/pool_args.h"

namespace flimfast {

void pool(const PoolArgs& args, const Cpu& cpu);

}  // namespace flimfast
