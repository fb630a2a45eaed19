// The workers that share one square image: a CPU thread with its lanes, or a CUDA block.
#ifndef FLIMFAST_KERNELS_TEAM_H_
#define FLIMFAST_KERNELS_TEAM_H_

#include "butterflies.h"
#include "lanes.h"

namespace flimfast::FF_TARGET {

// One pixel, or one in each lane. A vector reads before it masks, so planes that are read at an
// offset need a margin of memory on both sides.
template <class V>
struct Pixels {
  static FF_INLINE int numbers(int first) { return first; }
  static FF_INLINE float get(const float* from) { return *from; }
  static FF_INLINE float get_if(bool inside, const float* from) { return inside ? *from : 0.0f; }
  static FF_INLINE void put(float* to, float value) { *to = value; }
};

#ifdef FF_CUDA

template <class V>
struct Team {
  static constexpr int kPlaneGap = 0;

  static FF_INLINE int first() { return threadIdx.x; }
  static FF_INLINE int stride() { return blockDim.x; }
  static FF_INLINE void sync() { __syncthreads(); }

  // The sum over the block, in every thread of it. Blocks are whole warps.
  static FF_INLINE float sum(float value) {
    __shared__ float partial[kWarp];
    value = warp_sum(value);
    __syncthreads();
    if (threadIdx.x % kWarp == 0) partial[threadIdx.x / kWarp] = value;
    __syncthreads();
    float total = 0;
    for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) total += partial[warp];
    return total;
  }

  static FF_INLINE void hadamard(float* planes, int pixels, int count) {
    hadamard_block(planes, pixels, count, threadIdx.x, blockDim.x);
  }
};

#else

template <>
struct Pixels<Floats> {
  template <int... I>
  static FF_INLINE Ints count_up(Indices<I...>) {
    return Ints{I...};
  }
  static FF_INLINE Ints numbers(int first) { return first + count_up(CountTo<kLanes>::Type{}); }
  static FF_INLINE Floats get(const float* from) { return load(from); }
  static FF_INLINE Floats get_if(Ints inside, const float* from) {
    return Floats(Ints(load(from)) & inside);
  }
  static FF_INLINE void put(float* to, Floats value) { store(to, value); }
};

template <class V>
struct Team {
  // Planes of a power-of-two size would all fall in the same sets of the cache.
  static constexpr int kPlaneGap = 16;

  static FF_INLINE int first() { return 0; }
  static FF_INLINE int stride() { return Lane<V>::kCount; }
  static FF_INLINE void sync() {}
  static FF_INLINE float sum(float value) { return value; }
  static FF_INLINE float sum(Floats value) { return sum_lanes(value); }

  static FF_INLINE void hadamard(float* planes, int pixels, int count) {
    for (int k = 0; k < count; ++k, planes += pixels + kPlaneGap)
      hadamard_line<V>(planes, planes, pixels);
  }
};

#endif

// Whether the pixels from `first` on have a neighbour that many steps down and across.
template <class V>
FF_INLINE MaskOf<V> has_neighbour(int first, int size, int down, int across) {
  const auto pixel = Pixels<V>::numbers(first);
  const auto column = (pixel & (size - 1)) + across;
  const auto moved = pixel + down * size;
  if (down == 0) return across < 0 ? column >= 0 : column < size;
  const MaskOf<V> in_rows = down < 0 ? moved >= 0 : moved < size * size;
  if (across == 0) return in_rows;
  return in_rows & (across < 0 ? column >= 0 : column < size);
}

// That neighbour's value in `plane`, or zero outside the image.
template <class V>
FF_INLINE V neighbour(const float* plane, int first, int size, int down, int across) {
  return Pixels<V>::get_if(has_neighbour<V>(first, size, down, across),
                           plane + first + down * size + across);
}

}  // namespace flimfast::FF_TARGET

#endif  // FLIMFAST_KERNELS_TEAM_H_
