#pragma once

#include <vector>

#include "csrc/cpu.h"
#include "kernels/hadamard_args.h"

namespace flimfast {

enum class HadamardOrder { kNatural, kSequency, kDiagonal };

// The natural row at each rank of an order. `length` is a power of two below 2^31, and for the
// diagonal order a square: the patterns of an image, by the sum of their two sequencies.
std::vector<int> hadamard_rows(Index length, HadamardOrder order);

// Chooses `tile_width` itself.
void hadamard(const HadamardArgs& args, const Cpu& cpu);

}  // namespace flimfast
