#include "kernels/butterflies.h"
#include "kernels/hadamard_args.h"

namespace flimfast::FF_TARGET {
namespace {

FF_INLINE void copy_scaled(const float* from, float* to, Index count, float scale) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) store(to + i, load(from + i) * scale);
  for (; i < count; ++i) to[i] = from[i] * scale;
}

// Rows this far ahead are asked for, as the hardware does not follow long strides.
constexpr Index kRowsAhead = 8;

FF_INLINE void prefetch_row(const float* row, Index width, Index stride) {
  for (Index i = 0; i <= width; i += 16) prefetch_bytes(row, 4 * (kRowsAhead * stride + i));
}

// Transforms some columns in the workspace, where rows lie close and can be reordered.
void transform_tile(const HadamardArgs& args, Index corner, Index width, float* tile) {
  const Index length = args.length, inner = args.inner;
  const float* source = args.source + corner;
  float* target = args.target + corner;
  const int* source_rows = args.adjoint ? args.rows : nullptr;
  const int* target_rows = args.adjoint ? nullptr : args.rows;
  const bool whole = width == inner;

  if (inner == 1 && source_rows) {
    for (Index row = 0; row < length; ++row) tile[source_rows[row]] = source[row];
  } else if (!whole || source_rows) {
    for (Index row = 0; row < length; ++row) {
      if (!whole) prefetch_row(source + row * inner, width, inner);
      copy_scaled(source + row * inner, tile + (source_rows ? source_rows[row] : row) * width,
                  width, 1);
    }
  }
  hadamard_blocks(whole && !source_rows ? source : tile, tile, 1, length, width);
  if (whole && !target_rows) {
    copy_scaled(tile, target, length * width, args.scale);
  } else if (inner == 1) {
    const float scale = args.scale;
    for (Index row = 0; row < length; ++row) target[row] = tile[target_rows[row]] * scale;
  } else {
    for (Index row = 0; row < length; ++row) {
      if (!whole) prefetch_row(target + row * inner, width, inner);
      copy_scaled(tile + (target_rows ? target_rows[row] : row) * width, target + row * inner,
                  width, args.scale);
    }
  }
}

}  // namespace

// Tiles are counted across the columns first. The workspace holds one, if hadamard.cpp says so.
void hadamard_tiles(const HadamardArgs& args, Index begin, Index end, void* workspace) {
  const Index length = args.length, inner = args.inner, block = length * inner;
  if (!args.rows && args.tile_width == inner) {
    const Index step = vmax<Index>(1, kCachedFloats / 4 / block);
    for (; begin < end; begin += step) {
      const Index blocks = vmin(step, end - begin);
      float* target = args.target + begin * block;
      hadamard_blocks(args.source + begin * block, target, blocks, length, inner);
      if (args.scale != 1) copy_scaled(target, target, blocks * block, args.scale);
    }
    return;
  }
  const Index tiles_across = (inner + args.tile_width - 1) / args.tile_width;
  for (Index tile = begin; tile < end; ++tile) {
    const Index column = tile % tiles_across * args.tile_width;
    const Index corner = tile / tiles_across * block + column;
    const Index width = vmin(args.tile_width, inner - column);
    if (args.rows || length > 8) {
      transform_tile(args, corner, width, static_cast<float*>(workspace));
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
