// Just enough of CUDA to run the .cu kernels on a CPU. The threads of a block are coroutines that
// hand over at barriers, and blocks run one after another.
#include <ucontext.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#define FF_CUDA
#define __CUDACC_RTC__
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __grid_constant__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

struct Dim3 {
  unsigned x = 0, y = 0, z = 0;
};
static Dim3 threadIdx, blockIdx, blockDim, gridDim;

// The alignment is CUDA's, and the build traps on a misaligned access as a GPU does.
// clang-format off
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
// clang-format on
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

static float4* dynamic_shared;

namespace shim {

struct Barrier {
  unsigned live = 0, waiting = 0, generation = 0;
};

struct Thread {
  ucontext_t context;
  bool finished;
  const Barrier* waits_at;
  unsigned generation;
  unsigned long long offered;
};

constexpr std::size_t kStackBytes = 1 << 17;
static ucontext_t scheduler;
static std::vector<Thread> threads;
static Barrier block, warps[32];
static std::function<void()> kernel;

static void release_if_complete(Barrier& barrier) {
  if (barrier.waiting && barrier.waiting == barrier.live) {
    barrier.waiting = 0;
    ++barrier.generation;
  }
}

static void wait(Barrier& barrier) {
  Thread& self = threads[threadIdx.x];
  self.waits_at = &barrier;
  self.generation = barrier.generation;
  ++barrier.waiting;
  release_if_complete(barrier);
  swapcontext(&self.context, &scheduler);
}

static void thread_main() {
  kernel();
  threads[threadIdx.x].finished = true;
  for (Barrier* barrier : {&block, &warps[threadIdx.x / 32]}) {
    --barrier->live;
    release_if_complete(*barrier);
  }
}

// Returns false where threads wait at different barriers for ever.
static bool run_block(char* stacks) {
  block = {blockDim.x};
  for (Barrier& warp : warps) warp = {};
  for (unsigned i = 0; i < blockDim.x; ++i) {
    Thread& thread = threads[i] = {};
    ++warps[i / 32].live;
    getcontext(&thread.context);
    thread.context.uc_stack.ss_sp = stacks + i * kStackBytes;
    thread.context.uc_stack.ss_size = kStackBytes;
    thread.context.uc_link = &scheduler;
    makecontext(&thread.context, thread_main, 0);
  }
  // Alternating the order shows a missing barrier whichever thread should have come first.
  for (bool forward = true; block.live; forward = !forward) {
    bool moved = false;
    for (unsigned i = 0; i < blockDim.x; ++i) {
      Thread& thread = threads[threadIdx.x = forward ? i : blockDim.x - 1 - i];
      if (thread.finished) continue;
      if (thread.waits_at && thread.waits_at->generation == thread.generation) continue;
      moved = true;
      swapcontext(&scheduler, &thread.context);
    }
    if (!moved) return false;
  }
  return true;
}

// Returns null, or what went wrong.
template <class Args>
const char* launch(void (*entry)(Args), const void* packed, std::size_t size, unsigned blocks,
                   unsigned block_threads, std::size_t shared_bytes) {
  if (size != sizeof(Args)) return "the argument struct has another size";
  Args args;
  std::memcpy(&args, packed, size);
  kernel = [&] { entry(args); };
  gridDim = {blocks, 1, 1};
  blockDim = {block_threads, 1, 1};
  threads.resize(block_threads);
  const std::unique_ptr<char[]> stacks(new char[block_threads * kStackBytes]);
  constexpr std::size_t kGuardBytes = 1 << 16;
  std::vector<float4> shared((shared_bytes + kGuardBytes) / sizeof(float4) + 1);
  dynamic_shared = shared.data();
  auto* const bytes = reinterpret_cast<unsigned char*>(dynamic_shared);
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    std::memset(bytes, 0xff, shared_bytes + kGuardBytes);  // NaN, so that a stale read shows.
    if (!run_block(stacks.get())) return "threads wait at different barriers";
    for (std::size_t i = 0; i < kGuardBytes; ++i) {
      if (bytes[shared_bytes + i] != 0xff) return "a write past the end of shared memory";
    }
  }
  return nullptr;
}

// Every thread at the barrier offers a value, then all read what they want of them.
template <class T, class Read>
auto exchange(Barrier& barrier, T value, Read read) {
  std::memcpy(&threads[threadIdx.x].offered, &value, sizeof(T));
  wait(barrier);
  const auto result = read([](unsigned thread) {
    T other{};
    if (thread < blockDim.x && !threads[thread].finished) {
      std::memcpy(&other, &threads[thread].offered, sizeof(T));
    }
    return other;
  });
  wait(barrier);
  return result;
}

}  // namespace shim

inline void __syncthreads() { shim::wait(shim::block); }
inline void __syncwarp(unsigned = ~0u) { shim::wait(shim::warps[threadIdx.x / 32]); }

inline int __syncthreads_or(int flag) {
  return shim::exchange(shim::block, flag, [](auto offered) {
    int found = 0;
    for (unsigned i = 0; i < blockDim.x; ++i) found |= offered(i) != 0;
    return found;
  });
}

template <class T>
T __shfl_sync(unsigned, T value, unsigned lane, unsigned width = 32) {
  const unsigned source = threadIdx.x / width * width + lane % width;
  return shim::exchange(shim::warps[threadIdx.x / 32], value,
                        [=](auto offered) { return offered(source); });
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned flip) {
  return __shfl_sync(mask, value, (threadIdx.x % 32) ^ flip);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane + delta < 32 ? lane + delta : lane);
}

inline unsigned __ballot_sync(unsigned, int flag) {
  const unsigned first = threadIdx.x / 32 * 32;
  return shim::exchange(shim::warps[first / 32], flag, [=](auto offered) {
    unsigned bits = 0;
    for (unsigned lane = 0; lane < 32; ++lane) bits |= unsigned(offered(first + lane) != 0) << lane;
    return bits;
  });
}

inline int __any_sync(unsigned mask, int flag) { return __ballot_sync(mask, flag) != 0; }

template <class T>
T atomicAdd(T* address, T value) {
  const T old = *address;
  *address += value;
  return old;
}

template <class T>
T __ldg(const T* address) {
  return *address;
}

inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }

inline float __uint_as_float(unsigned bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}
