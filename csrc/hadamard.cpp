#include "csrc/hadamard.h"

#include <algorithm>
#include <numeric>

namespace flimfast {

FF_DECLARE_FOR_TARGETS(void hadamard_tiles(const HadamardArgs&, Index begin, Index end, void*))

namespace {

constexpr Index kGrain = 1 << 18;       // Floats that are worth a thread.
constexpr Index kTileFloats = 1 << 16;  // A tile stays in the second-level cache,
constexpr Index kNarrowestTile = 32;    // unless its rows would be too short to stream.

// The row with `changes` sign changes is their Gray code with its bits reversed.
std::vector<int> rows_by_sequency(Index length) {
  std::vector<int> rows(length);
  for (Index known = 1, bit = length / 2; known < length; known *= 2, bit /= 2) {
    for (Index i = 0; i < known; ++i) rows[known + i] = rows[known - 1 - i] | int(bit);
  }
  return rows;
}

std::vector<int> rows_by_diagonal(Index length) {
  Index size = 1;
  while (size * size < length) size *= 2;
  const std::vector<int> by_sequency = rows_by_sequency(size);
  std::vector<int> sequency(size), rows;
  for (int changes = 0; changes < size; ++changes) sequency[by_sequency[changes]] = changes;
  rows.reserve(length);
  for (Index diagonal = 0; diagonal < 2 * size - 1; ++diagonal) {
    for (Index down = 0; down < size; ++down) {
      const Index across = diagonal - sequency[down];
      if (across >= 0 && across < size) rows.push_back(int(down * size + by_sequency[across]));
    }
  }
  return rows;
}

}  // namespace

std::vector<int> hadamard_rows(Index length, HadamardOrder order) {
  if (order == HadamardOrder::kSequency) return rows_by_sequency(length);
  if (order == HadamardOrder::kDiagonal) return rows_by_diagonal(length);
  std::vector<int> rows(length);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

void hadamard(const HadamardArgs& given, const Cpu& cpu) {
  HadamardArgs args = given;
  const Index block = args.length * args.inner;
  if (args.outer * block == 0) return;

  // H(8 n) = H(8) x H(n), which gives threads eight short blocks and then tiles of one pass.
  const bool threads_would_idle = cpu.threads > 1 && args.outer < 4 * cpu.threads;
  if (!args.rows && block > kGrain && args.length > 8 && threads_would_idle) {
    hadamard(
        {args.source, args.target, nullptr, 8 * args.outer, args.length / 8, args.inner, 0, 1, 0},
        cpu);
    hadamard({args.target, args.target, nullptr, args.outer, 8, block / 8, 0, args.scale, 0}, cpu);
    return;
  }

  args.tile_width = args.inner;
  if (args.rows || args.length <= 8) {
    args.tile_width = std::min(args.inner, std::max(kTileFloats / args.length, kNarrowestTile));
  }
  const Index tile = args.length * args.tile_width;
  const Index tiles = args.outer * ((args.inner + args.tile_width - 1) / args.tile_width);
  const auto hadamard_tiles = FF_FOR_TARGET(cpu, hadamard_tiles);
  parallel_for(cpu, tiles, kGrain / tile, args.rows ? tile * sizeof(float) : 0,
               [&](Index begin, Index end, void* workspace) {
                 hadamard_tiles(args, begin, end, workspace);
               });
}

}  // namespace flimfast
