#include "csrc/photons.h"

#include <type_traits>

#define FF_TARGET tables
#include "kernels/lanes.h"

namespace flimfast {
namespace {

// Events land in memory that is rarely cached, so their bins are asked for this far ahead.
constexpr Index kEventsAhead = 48;

template <class Work>
void with_integers(int dtype, const void* data, const Work& work) {
  tables::with_dtype(dtype, data, [&](auto values) {
    if constexpr (std::is_integral_v<std::remove_pointer_t<decltype(values)>>) work(values);
  });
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
  Index outside = 0;
  with_integers(args.pixel_dtype, args.pixels, [&](auto pixels) {
    with_integers(args.micro_time_dtype, args.micro_times, [&](auto micro_times) {
      outside = args.counts_dtype == kUint32
                    ? count(args, pixels, micro_times, static_cast<u32*>(args.counts))
                    : count(args, pixels, micro_times, static_cast<double*>(args.counts));
    });
  });
  return outside;
}

}  // namespace flimfast
