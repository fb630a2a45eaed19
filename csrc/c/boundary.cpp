#include "csrc/c/boundary.h"

#include <cstdio>
#include <limits>
#include <string>

namespace flimfast::c {
namespace {

// A plain array has no destructor, so a host may unload the library while its threads live on.
thread_local char last_error[256];

[[noreturn]] void refuse(const char* name, const std::string& fault) {
  throw std::invalid_argument(std::string("'") + name + "' " + fault);
}

}  // namespace

flimfast_status fail(flimfast_status status, const char* cause) noexcept {
  std::snprintf(last_error, sizeof last_error, "%s", cause);
  return status;
}

Cpu cpu_with(int threads) {
  require(threads >= 0 && threads <= 1024, "'threads' must be 1 to 1024, or 0 for every core.");
  return Cpu(threads);
}

Index item_bytes(flimfast_dtype dtype) {
  static_assert(int(kUint8) == FLIMFAST_UINT8 && int(kUint16) == FLIMFAST_UINT16 &&
                int(kUint32) == FLIMFAST_UINT32 && int(kFloat32) == FLIMFAST_FLOAT32 &&
                int(kFloat64) == FLIMFAST_FLOAT64 && int(kInt32) == FLIMFAST_INT32 &&
                int(kInt64) == FLIMFAST_INT64);
  require(dtype >= FLIMFAST_UINT8 && dtype <= FLIMFAST_INT64, "'dtype' is no flimfast_dtype.");
  constexpr Index kBytes[] = {1, 2, 4, 4, 8, 4, 8};
  return kBytes[dtype];
}

Buffer::Buffer(const char* name, const void* data, Index item_bytes,
               std::initializer_list<Index> shape)
    : name_(name), address_(reinterpret_cast<std::uintptr_t>(data)) {
  constexpr Index kMostBytes = std::numeric_limits<std::ptrdiff_t>::max();
  Index bytes = item_bytes;
  bool empty = false;
  for (const Index size : shape) {
    if (size < 0) refuse(name, "has a negative size.");
    if (size > kMostBytes / bytes) refuse(name, "would be larger than any memory.");
    empty |= size == 0;
    if (size) bytes *= size;
  }
  bytes_ = empty ? 0 : bytes;
  if (address_ % item_bytes) refuse(name, "is not aligned for its type.");
}

const Buffer& Buffer::needed() const {
  if (bytes_ && !address_) refuse(name_, "is NULL.");
  return *this;
}

void Buffer::require_apart(const Buffer& other) const {
  if (!address_ || !other.address_) return;
  if (address_ - other.address_ < other.bytes_ || other.address_ - address_ < bytes_) {
    refuse(name_, std::string("overlaps '") + other.name_ + "'.");
  }
}

void Buffer::require_same_or_apart(const Buffer& other) const {
  if (address_ != other.address_ || bytes_ != other.bytes_) require_apart(other);
}

void require_apart(std::initializer_list<Buffer> buffers) {
  for (const Buffer* one = buffers.begin(); one != buffers.end(); ++one) {
    for (const Buffer* earlier = buffers.begin(); earlier != one; ++earlier) {
      one->require_apart(*earlier);
    }
  }
}

}  // namespace flimfast::c

const char* flimfast_version(void) { return FLIMFAST_RELEASE; }

const char* flimfast_last_error(void) { return flimfast::c::last_error; }

const char* flimfast_status_message(flimfast_status status) {
  switch (status) {
    case FLIMFAST_OK:
      return "Success.";
    case FLIMFAST_INVALID_ARGUMENT:
      return "An argument cannot be used.";
    case FLIMFAST_OUT_OF_MEMORY:
      return "There is too little free memory.";
    case FLIMFAST_INTERNAL_ERROR:
      return "flimfast failed, through no fault of the caller.";
    default:
      return "This is no status of flimfast.";
  }
}
