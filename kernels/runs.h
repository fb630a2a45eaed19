// Neighbouring values that move together: vectors on a CPU, one wide access on a GPU.
#ifndef FLIMFAST_KERNELS_RUNS_H_
#define FLIMFAST_KERNELS_RUNS_H_

#include "lanes.h"

namespace flimfast::FF_TARGET {

template <class T, int kRun>
struct alignas(sizeof(T) * kRun < 16 ? sizeof(T) * kRun
               : alignof(T) > 16     ? alignof(T)
                                     : 16) Run {
  T at[kRun];
};

// `kRun` lanes of any count type. Unless V is a vector, `source` is aligned like its Run.
template <class V, int kRun, class T>
FF_INLINE Run<V, kRun> load_run(const T* source) {
  Run<V, kRun> run;
  if constexpr (Lane<V>::kCount == 1) {
    const Run<T, kRun> stored = *reinterpret_cast<const Run<T, kRun>*>(source);
    FF_UNROLL
    for (int i = 0; i < kRun; ++i) run.at[i] = V(stored.at[i]);
  } else {
    FF_UNROLL
    for (int i = 0; i < kRun; ++i) run.at[i] = load(source + i * kLanes);
  }
  return run;
}

template <class V, int kRun>
FF_INLINE void store_run(float* target, const Run<V, kRun>& run) {
  if constexpr (Lane<V>::kCount == 1) {
    *reinterpret_cast<Run<float, kRun>*>(target) = run;
  } else {
    FF_UNROLL
    for (int i = 0; i < kRun; ++i) store(target + i * kLanes, run.at[i]);
  }
}

#ifndef FF_CUDA
// Asks for memory ahead of its use. The address need not lie within the array.
FF_INLINE void prefetch_bytes(const void* base, Index ahead) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<u64>(base) + ahead));
}
#endif

}  // namespace flimfast::FF_TARGET

#endif  // FLIMFAST_KERNELS_RUNS_H_
