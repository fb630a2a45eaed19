#include "kernels/butterflies.h"
#include "kernels/hadamard_args.h"

namespace flimfast::FF_TARGET {
namespace {

FF_INLINE void copy_scaled(const float* from, float* to, Index count, float scale) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) store(to + i, load(from + i) * scale);
  for (; i < count; ++i) to[i] = from[i] * scale;
}

// Copying first pays for rows under a page, in arrays that no cache holds.
constexpr Index kShortestCopiedRow = 64, kPageFloats = 1024, kLastCacheFloats = 1 << 20;

// Rows this far ahead are asked for, as the hardware does not follow long strides.
constexpr Index kRowsAhead = 8;

FF_INLINE void prefetch_row(const float* row, Index width, Index stride) {
  for (Index i = 0; i <= width; i += 16) prefetch_bytes(row, 4 * (kRowsAhead * stride + i));
}

// Transforms some columns in the workspace, and reorders their rows on the way in or out.
void transform_in_order(const HadamardArgs& args, Index corner, Index width, float* tile) {
  const Index length = args.length, inner = args.inner;
  const float* source = args.source + corner;
  float* target = args.target + corner;
  const int* rows = args.rows;
  const float scale = args.scale;
  if (inner == 1 && args.adjoint) {
    for (Index row = 0; row < length; ++row) tile[rows[row]] = source[row] * scale;
    hadamard_blocks(tile, target, 1, length, 1);
  } else if (inner == 1) {
    hadamard_blocks(source, tile, 1, length, 1);
    for (Index row = 0; row < length; ++row) target[row] = tile[rows[row]] * scale;
  } else {
    for (Index row = 0; row < length; ++row) {
      prefetch_row(source + row * inner, width, inner);
      copy_scaled(source + row * inner, tile + (args.adjoint ? rows[row] : row) * width, width, 1);
    }
    hadamard_blocks(tile, tile, 1, length, width);
    for (Index row = 0; row < length; ++row) {
      prefetch_row(target + row * inner, width, inner);
      copy_scaled(tile + (args.adjoint ? row : rows[row]) * width, target + row * inner, width,
                  scale);
    }
  }
}

}  // namespace

// Tiles are counted across the columns first. With `rows`, the workspace holds one. Without,
// a tile is a whole block unless its length is 8 or less.
void hadamard_tiles(const HadamardArgs& args, Index begin, Index end, void* workspace) {
  const Index length = args.length, inner = args.inner, block = length * inner;
  if (!args.rows && args.tile_width == inner) {
    const Index step = vmax<Index>(1, kCachedFloats / 4 / block);
    const bool short_rows = inner >= kShortestCopiedRow && inner < kPageFloats;
    const bool copy =
        short_rows && args.source != args.target && args.outer * block > kLastCacheFloats;
    const auto transform = copy ? hadamard_blocks<true> : hadamard_blocks<false>;
    for (; begin < end; begin += step) {
      const Index blocks = vmin(step, end - begin);
      float* target = args.target + begin * block;
      transform(args.source + begin * block, target, blocks, length, inner);
      if (args.scale != 1) copy_scaled(target, target, blocks * block, args.scale);
    }
    return;
  }
  const Index tiles_across = (inner + args.tile_width - 1) / args.tile_width;
  for (Index tile = begin; tile < end; ++tile) {
    const Index column = tile % tiles_across * args.tile_width;
    const Index corner = tile / tiles_across * block + column;
    const Index width = vmin(args.tile_width, inner - column);
    if (args.rows) {
      transform_in_order(args, corner, width, static_cast<float*>(workspace));
      continue;
    }
    float* target = args.target + corner;
    butterfly_pass(length, args.source + corner, target, block, inner, width);
    for (Index row = 0; args.scale != 1 && row < length; ++row) {
      copy_scaled(target + row * inner, target + row * inner, width, args.scale);
    }
  }
}

}  // namespace flimfast::FF_TARGET
