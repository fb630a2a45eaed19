// The steps of a Walsh-Hadamard transform in natural order, for any kernel to build on.
#ifndef FLIMFAST_KERNELS_BUTTERFLIES_H_
#define FLIMFAST_KERNELS_BUTTERFLIES_H_

#include "runs.h"

namespace flimfast::FF_TARGET {

// One stage: each value and its partner `kApart` further on become their sum and difference.
template <int kApart, int kCount, class V>
FF_INLINE void butterfly_stage(V (&values)[kCount]) {
  FF_UNROLL
  for (int i = 0; i < kCount; ++i) {
    if (i & kApart) continue;
    const V a = values[i], b = values[i | kApart];
    values[i] = a + b;
    values[i | kApart] = a - b;
  }
}

// A whole transform of values in registers.
template <int kCount, class V, int kApart = 1>
FF_INLINE void butterflies(V (&values)[kCount]) {
  if constexpr (kApart < kCount) {
    butterfly_stage<kApart>(values);
    butterflies<kCount, V, 2 * kApart>(values);
  }
}

// The transform across the lanes of one value.
FF_INLINE float butterflies_within(float value) { return value; }

#ifdef FF_CUDA

// `lines` contiguous transforms of `length` floats in shared memory, by all threads of a block.
FF_INLINE void hadamard_block(float* x, int length, int lines, int thread, int threads) {
  for (int apart = 1; apart < length; apart *= 4) {
    __syncthreads();
    const auto pass = [&](auto run) {
      constexpr int kRadix = sizeof(run) / sizeof(float);
      for (int i = thread; i < lines * length / kRadix; i += threads) {
        float* first = x + (i & -apart) * kRadix + (i & (apart - 1));
        FF_UNROLL
        for (int j = 0; j < kRadix; ++j) run.at[j] = first[j * apart];
        butterflies(run.at);
        FF_UNROLL
        for (int j = 0; j < kRadix; ++j) first[j * apart] = run.at[j];
      }
    };
    4 * apart <= length ? pass(Run<float, 4>{}) : pass(Run<float, 2>{});
  }
  __syncthreads();
}

#else

template <int kApart>
struct Partner {
  static constexpr int source(int i) { return i ^ kApart; }
};

template <int kApart, int... kLane>
FF_INLINE Floats butterfly_signs(Indices<kLane...>) {
  return Floats{(kLane & kApart ? -1.0f : 1.0f)...};
}

template <int kApart = 1>
FF_INLINE Floats butterflies_within(Floats value) {
  if constexpr (kApart < kLanes) {
    const Floats signs = butterfly_signs<kApart>(typename CountTo<kLanes>::Type{});
    return butterflies_within<2 * kApart>(value * signs + shuffle<Partner<kApart> >(value, value));
  } else {
    return value;
  }
}

// Transforms kRadix lanes that lie `apart` floats from each other.
template <int kRadix, class V, bool kWithin = false>
FF_INLINE void butterflies_at(const float* from, float* to, Index apart) {
  V values[kRadix];
  FF_UNROLL
  for (int j = 0; j < kRadix; ++j) {
    values[j] = load_run<V, 1>(from + j * apart).at[0];
    if constexpr (kWithin) values[j] = butterflies_within(values[j]);
  }
  butterflies(values);
  FF_UNROLL
  for (int j = 0; j < kRadix; ++j) store_run(to + j * apart, Run<V, 1>{{values[j]}});
}

// Transforms the first `width` columns of each (kRadix, apart) block among `size` floats.
template <int kRadix>
inline void butterfly_pass(const float* from, float* to, Index size, Index apart, Index width) {
  for (Index block = 0; block < size; block += kRadix * apart) {
    Index i = block;
    for (; i + kLanes <= block + width; i += kLanes)
      butterflies_at<kRadix, Floats>(from + i, to + i, apart);
    for (; i < block + width; ++i) butterflies_at<kRadix, float>(from + i, to + i, apart);
  }
}

inline void butterfly_pass(Index radix, const float* from, float* to, Index size, Index apart,
                           Index width) {
  switch (radix) {
    case 1:
      return butterfly_pass<1>(from, to, size, apart, width);
    case 2:
      return butterfly_pass<2>(from, to, size, apart, width);
    case 4:
      return butterfly_pass<4>(from, to, size, apart, width);
    case 8:
      return butterfly_pass<8>(from, to, size, apart, width);
    default:
      return butterfly_pass<16>(from, to, size, apart, width);
  }
}

// Transforms each contiguous run of kRadix vectors among `size` floats.
template <int kRadix>
inline void short_lines(const float* from, float* to, Index size) {
  for (Index i = 0; i < size; i += kRadix * kLanes) {
    butterflies_at<kRadix, Floats, true>(from + i, to + i, kLanes);
  }
}

// Floats that stay in the first-level cache from one pass to the next.
constexpr Index kCachedFloats = 4096;

// Transforms `blocks` contiguous (length, width) blocks along their first axis. `from` may be
// `to`. Stages always go from near partners to far ones, so every path rounds alike.
// With kCopyFirst each part is first copied in order. From memory that is quicker than to take
// turns among short rows, which the hardware does not read ahead.
template <bool kCopyFirst = false>
inline void hadamard_blocks(const float* from, float* to, Index blocks, Index length, Index width) {
  const Index block = length * width, size = blocks * block;
  if (block > kCachedFloats && length > 8) {
    // Depth first, so that each part is finished while it is in some cache.
    const Index radix = length == 16 ? 4 : 8, apart = block / radix;
    for (Index start = 0; start < size; start += block) {
      for (Index part = start; part < start + block; part += apart) {
        hadamard_blocks<kCopyFirst>(from + part, to + part, 1, length / radix, width);
      }
      butterfly_pass(radix, to + start, to + start, block, apart, apart);
    }
    return;
  }
  if (kCopyFirst) from = static_cast<float*>(__builtin_memcpy(to, from, size * sizeof(float)));
  Index apart = width;
  if (width == 1 && length >= kLanes) {
    const Index radix = vmin<Index>(length / kLanes, 8);
    if (radix == 1) short_lines<1>(from, to, size);
    if (radix == 2) short_lines<2>(from, to, size);
    if (radix == 4) short_lines<4>(from, to, size);
    if (radix == 8) short_lines<8>(from, to, size);
    apart = radix * kLanes;
    from = to;
  }
  while (apart < block || from != to) {
    const Index left = block / apart, radix = left <= 16 ? left : 8;
    butterfly_pass(radix, from, to, size, apart, apart);
    apart *= radix;
    from = to;
  }
}

template <class V = Floats>
FF_INLINE void hadamard_line(const float* from, float* to, Index length) {
  hadamard_blocks(from, to, 1, length, 1);
}

template <class V = Floats>
FF_INLINE void hadamard_columns(const float* from, float* to, Index length, Index width) {
  hadamard_blocks(from, to, 1, length, width);
}

#endif

}  // namespace flimfast::FF_TARGET

#endif  // FLIMFAST_KERNELS_BUTTERFLIES_H_
