// A block transforms a tile of 32 floats a thread, with `tile_width` columns. A thread holds eight
// quads (runs of four floats) whose indices differ in a window of three bits, and does the stages
// of those bits in registers. Quads then change hands through shared memory for the next window.
#include "butterflies.h"
#include "hadamard_args.h"

namespace flimfast::cuda {

using Quad = Run<float, 4>;

FF_INLINE int highest_bit(u32 value) { return 31 - __clz(int(value)); }

FF_INLINE int quad_index(int window, int held) {
  const int thread = threadIdx.x, below = thread & ((1 << window) - 1);
  return (thread - below) * 8 + (held << window) + below;
}

// Spreads each window's quads over all banks.
FF_INLINE int swizzled(int quad) { return quad ^ (quad >> 3 & 7); }

// kWide: quads are whole and aligned in global memory.
template <bool kWide>
__global__ void __launch_bounds__(512, 2) hadamard(const HadamardArgs args) {
  const int width = int(args.tile_width), width_bits = highest_bit(width);
  const u32 tiles_across = u32((args.inner + width - 1) >> width_bits);
  const Index first_row = Index(blockIdx.x / tiles_across) * (32 * blockDim.x >> width_bits);
  const Index first_column = Index(blockIdx.x % tiles_across) * width;
  const int rows = int(vmin<Index>(args.outer * args.length - first_row, 32 * blockDim.x));
  const int columns = int(vmin<Index>(args.inner - first_column, width));
  const Index corner = first_row * args.inner + first_column;
  float values[32];

  // Calls visit(index into values, index into the array) for each of this thread's accesses.
  constexpr int kRun = kWide ? 4 : 1;
  const auto for_accesses = [&](int window, auto visit) {
    FF_UNROLL
    for (int i = 0; i < 32; i += kRun) {
      const int element = 4 * quad_index(window, i / 4) + i % 4;
      const int row = element >> width_bits, column = element & (width - 1);
      if (row < rows && column < columns) visit(i, corner + row * args.inner + column);
    }
  };

  // Bit b is set while elements 2^b apart still have to meet.
  u32 stages = u32(args.length - 1) << width_bits;
  // The first and last windows lie above bit 2, so that eight threads touch 128 bytes in a row.
  const auto upper_window = [&] { return vmax(highest_bit(stages | 1) - 4, 3); };
  int window = upper_window();

  FF_UNROLL
  for (int i = 0; i < 32; ++i) values[i] = 0;
  for_accesses(window, [&](int i, Index at) {
    const Run<float, kRun> run = load_run<float, kRun>(args.source + at);
    FF_UNROLL
    for (int j = 0; j < kRun; ++j) values[i + j] = run.at[j];
  });
  if (stages & 1) butterfly_stage<1>(values);
  if (stages & 2) butterfly_stage<2>(values);
  stages &= ~3u;

  Quad* tile = shared_memory<Quad>();
  while (true) {
    if (stages & 4 << window) butterfly_stage<4>(values);
    if (stages & 8 << window) butterfly_stage<8>(values);
    if (stages & 16 << window) butterfly_stage<16>(values);
    stages &= ~(28u << window);
    if (!stages && window > 0) break;

    // A thread writes only the quads that it read, so one barrier is enough.
    FF_UNROLL
    for (int i = 0; i < 32; i += 4) {
      tile[swizzled(quad_index(window, i / 4))] = {
          {values[i], values[i + 1], values[i + 2], values[i + 3]}};
    }
    __syncthreads();
    window = stages & 28 ? 0 : upper_window();
    FF_UNROLL
    for (int i = 0; i < 32; i += 4) {
      const Quad quad = tile[swizzled(quad_index(window, i / 4))];
      FF_UNROLL
      for (int j = 0; j < 4; ++j) values[i + j] = quad.at[j];
    }
  }

  for_accesses(window, [&](int i, Index at) {
    Run<float, kRun> run;
    FF_UNROLL
    for (int j = 0; j < kRun; ++j) run.at[j] = values[i + j] * args.scale;
    store_run(args.target + at, run);
  });
}

#ifndef __CUDACC_RTC__
template __global__ void hadamard<true>(HadamardArgs);
template __global__ void hadamard<false>(HadamardArgs);
#endif

}  // namespace flimfast::cuda
