#include "csrc/time_tags.h"

#include <algorithm>

namespace flimfast {
namespace {

// 4 bits of channel (1 to 4, or 15 for a special record), 12 of bin and 16 of laser periods.
struct PicoHarp {
  static bool special(std::uint32_t record) { return record >> 28 == 15; }
  static std::uint32_t channel(std::uint32_t record) { return ((record >> 28) - 1) & 15; }
  static std::uint32_t bin(std::uint32_t record) { return record >> 16 & 0xfff; }
  static std::uint32_t time(std::uint32_t record) { return record & 0xffff; }
  static std::uint32_t marker(std::uint32_t record) { return bin(record); }
  static std::int64_t overflow(std::uint32_t record) { return bin(record) ? 0 : 65536; }
};

// 1 bit for a special record, 6 of channel (63 for an overflow), 15 of bin and 10 of periods.
template <bool kPacksOverflows>
struct HydraHarp {
  static bool special(std::uint32_t record) { return record >> 31; }
  static std::uint32_t channel(std::uint32_t record) { return record >> 25 & 63; }
  static std::uint32_t bin(std::uint32_t record) { return record >> 10 & 0x7fff; }
  static std::uint32_t time(std::uint32_t record) { return record & 0x3ff; }
  static std::uint32_t marker(std::uint32_t record) {
    return channel(record) < 16 ? channel(record) : 0;
  }
  static std::int64_t overflow(std::uint32_t record) {
    if (channel(record) != 63) return 0;
    return 1024 * (kPacksOverflows ? std::max(time(record), 1u) : 1);
  }
};

template <class Work>
auto with_layout(RecordLayout layout, Work work) {
  if (layout == RecordLayout::kPicoHarp) return work(PicoHarp{});
  if (layout == RecordLayout::kHydraHarpV1) return work(HydraHarp<false>{});
  return work(HydraHarp<true>{});
}

template <class Record, class Count>
Index place_line(const std::uint32_t* records, const ScanLine line, const ScanImage image,
                 Count* counts) {
  const Index places = image.warp ? image.warp_size : image.pixels;
  const double speed = (line.backward ? -1.0 : 1.0) * places / line.duration;
  // A photon is taken to come in the middle of its laser period, clear of any pixel's edge.
  const double origin = (line.backward ? places : 0) + 0.5 * speed;
  std::int64_t clock = -static_cast<std::int64_t>(Record::time(records[line.first]));
  Index added = 0;
  for (Index i = line.first + 1; i < line.end; ++i) {
    const std::uint32_t record = records[i];
    if (Record::special(record)) {
      clock += Record::overflow(record);
      continue;
    }
    const std::int64_t plane = image.planes[Record::channel(record)];
    const Index bin = Record::bin(record);
    const double position = origin + speed * static_cast<double>(clock + Record::time(record));
    // A photon up to a pixel outside the line is the jitter of the markers. Beyond is flyback.
    if (plane < 0 || bin >= image.bins || position < -1 || position > places + 1) continue;
    Index pixel = std::clamp<Index>(static_cast<Index>(position), 0, places - 1);
    if (image.warp) pixel = image.warp[pixel];
    if (++counts[((plane + line.row) * image.pixels + pixel) * image.bins + bin] == 0) return -1;
    ++added;
  }
  return added;
}

}  // namespace

void survey_records(RecordLayout layout, const std::uint32_t* records, Index count, Index bins,
                    std::uint32_t marker_bits, std::int64_t& clock, std::uint64_t* curves,
                    std::vector<Marker>& markers) {
  clock = with_layout(layout, [=, &markers, now = clock](auto kind) {
    using Record = decltype(kind);
    std::int64_t time = now;
    for (Index i = 0; i < count; ++i) {
      const std::uint32_t record = records[i];
      if (!Record::special(record)) {
        ++curves[Record::channel(record) * (bins + 1) + std::min<Index>(Record::bin(record), bins)];
      } else if (const std::uint32_t bits = Record::marker(record) & marker_bits) {
        markers.push_back({i, time + Record::time(record), bits});
      } else {
        time += Record::overflow(record);
      }
    }
    return time;
  });
}

template <class Count>
Index place_photons(RecordLayout layout, const std::uint32_t* records, const ScanLine* lines,
                    Index line_count, const ScanImage& image, Count* counts) {
  return with_layout(layout, [&](auto kind) -> Index {
    Index total = 0;
    for (Index i = 0; i < line_count; ++i) {
      const Index added = place_line<decltype(kind)>(records, lines[i], image, counts);
      if (added < 0) return -1;
      total += added;
    }
    return total;
  });
}

template Index place_photons(RecordLayout, const std::uint32_t*, const ScanLine*, Index,
                             const ScanImage&, std::uint16_t*);
template Index place_photons(RecordLayout, const std::uint32_t*, const ScanLine*, Index,
                             const ScanImage&, std::uint32_t*);
template Index place_photons(RecordLayout, const std::uint32_t*, const ScanLine*, Index,
                             const ScanImage&, std::uint64_t*);

}  // namespace flimfast
