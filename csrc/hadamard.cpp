#include "csrc/hadamard.h"

#include <algorithm>
#include <numeric>

namespace flimfast {

FF_DECLARE_FOR_TARGETS(void hadamard_tiles(const HadamardArgs&, Index begin, Index end, void*))

namespace {

constexpr Index kGrain = 1 << 18;       // Floats that are worth a thread.
constexpr Index kTileFloats = 1 << 16;  // A tile stays in the second-level cache,
constexpr Index kNarrowestTile = 64;    // unless its rows would be too short to stream.
constexpr Index kLongestTile = 4096;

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

  // H(8 n) = H(8) x H(n): a block too long for tiles is eight shorter ones and one more pass.
  if (!args.rows && block > kGrain && (args.length > kLongestTile || args.inner < kNarrowestTile)) {
    hadamard(
        {args.source, args.target, nullptr, 8 * args.outer, args.length / 8, args.inner, 0, 1, 0},
        cpu);
    hadamard({args.target, args.target, nullptr, args.outer, 8, block / 8, 0, args.scale, 0}, cpu);
    return;
  }

  const Index narrowest = args.length > kLongestTile ? 16 : kNarrowestTile;
  args.tile_width = block <= kGrain
                        ? args.inner
                        : std::min(args.inner, std::max(kTileFloats / args.length, narrowest));
  const Index tile = args.length * args.tile_width;
  const Index tiles = args.outer * ((args.inner + args.tile_width - 1) / args.tile_width);
  const bool copies = args.rows || (args.tile_width < args.inner && args.length > 8);
  const auto hadamard_tiles = FF_FOR_TARGET(cpu, hadamard_tiles);
  parallel_for(cpu, tiles, kGrain / tile, copies ? tile * sizeof(float) : 0,
               [&](Index begin, Index end, void* workspace) {
                 hadamard_tiles(args, begin, end, workspace);
               });
}

}  // namespace flimfast
