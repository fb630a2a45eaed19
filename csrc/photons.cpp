#include "csrc/photons.h"

namespace flimfast {
namespace {

// Events land in memory that is rarely cached, so their bins are asked for this far ahead.
constexpr Index kEventsAhead = 48;

template <class Work>
Index with_integers(int dtype, const void* data, const Work& work) {
  switch (dtype) {
    case kUint8:
      return work(static_cast<const u8*>(data));
    case kUint16:
      return work(static_cast<const u16*>(data));
    case kUint32:
      return work(static_cast<const u32*>(data));
    case kInt32:
      return work(static_cast<const int*>(data));
    default:
      return work(static_cast<const long long*>(data));
  }
}

template <class Pixel, class MicroTime, class Count>
Index count(const PhotonArgs& args, const Pixel* pixels, const MicroTime* micro_times,
            Count* counts) {
  const u64 pixel_count = args.pixel_count, bins = args.bins;
  const Count change = Count(args.change);
  const Index events = args.events;
  Index outside = 0;
  for (Index event = 0; event < events; ++event) {
    if (event + kEventsAhead < events) {
      const u64 later =
          u64(pixels[event + kEventsAhead]) * bins + u64(micro_times[event + kEventsAhead]);
      __builtin_prefetch(
          reinterpret_cast<void*>(reinterpret_cast<u64>(counts) + later * sizeof(Count)), 1);
    }
    const u64 pixel = pixels[event], bin = micro_times[event];
    if (__builtin_expect(pixel < pixel_count && bin < bins, true)) {
      counts[pixel * bins + bin] += change;
    } else {
      ++outside;
    }
  }
  return outside;
}

}  // namespace

Index count_photons(const PhotonArgs& args) {
  return with_integers(args.pixel_dtype, args.pixels, [&](auto pixels) {
    return with_integers(args.micro_time_dtype, args.micro_times, [&](auto micro_times) {
      return args.counts_dtype == kUint32
                 ? count(args, pixels, micro_times, static_cast<u32*>(args.counts))
                 : count(args, pixels, micro_times, static_cast<double*>(args.counts));
    });
  });
}

}  // namespace flimfast
