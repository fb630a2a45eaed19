// Sorts PicoQuant's T3 records into histograms, a piece of a file at a time.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/common.h"

namespace flimfast {

// The first HydraHarp counts one overflow a record. Every later device packs many into one.
enum class RecordLayout { kPicoHarp, kHydraHarpV1, kGeneric };

constexpr int kPhotonChannels = 64;

struct Marker {
  std::int64_t record, time, bits;  // time in laser periods
};

// The records [first, end) of a scan line. Record `first` is the marker that starts it.
struct ScanLine {
  std::int64_t first, end, duration, row, backward;
};

// Adds each photon to curves[channel][min(bin, bins)], and lists the markers that have a bit of
// `marker_bits`. `clock` is the time of the last overflow, and is carried from piece to piece.
void survey_records(RecordLayout layout, const std::uint32_t* records, Index count, Index bins,
                    std::uint32_t marker_bits, std::int64_t& clock, std::uint64_t* curves,
                    std::vector<Marker>& markers);

struct ScanImage {
  Index pixels, bins;
  const std::int64_t* planes;  // for each channel, its first row in the image, or -1 to skip it
  const std::int32_t* warp;    // the pixel for each equal share of a line, or null for even speed
  Index warp_size;
};

// Adds the photons of each line to counts[planes[channel] + row][pixel][bin]. Returns how many
// were added, or -1 as soon as a count would wrap round.
template <class Count>
Index place_photons(RecordLayout layout, const std::uint32_t* records, const ScanLine* lines,
                    Index line_count, const ScanImage& image, Count* counts);

}  // namespace flimfast
