// The lifetime fit on a CPU: pixels worth fitting are gathered until they fill the lanes.
#include "kernels/fit.h"

namespace flimfast::FF_TARGET {
namespace {

// Adds a pixel's counts to `row` or, without `kAdd`, copies them there.
template <bool kAdd, class Scalar, class Count>
FF_INLINE RowSummary read_row(const Count* counts, int bins, Scalar* row) {
  Scalar photons = 0, least = 0, most = 0;
  int bin = 0;
  if constexpr (sizeof(Scalar) == sizeof(float)) {
    Floats sums{}, lows{}, highs{};
    for (; bin + kLanes <= bins; bin += kLanes) {
      const Floats values = load(counts + bin);
      sums += values;
      lows = vmin(values, lows);
      highs = vmax(values, highs);
      if (row) store(row + bin, kAdd ? values + load(row + bin) : values);
    }
    photons = sum_lanes(sums);
    // Only a negative count or one at its type's ceiling matters, and both are rare.
    if (any((lows < 0) | (highs == 255) | (highs == 65535))) {
      for (int i = 0; i < kLanes; ++i) least = vmin(lows[i], least), most = vmax(highs[i], most);
    }
  }
  for (; bin < bins; ++bin) {
    const Scalar value = counts[bin];
    photons += value;
    least = vmin(value, least);
    most = vmax(value, most);
    if (row) row[bin] = kAdd ? value + row[bin] : value;
  }
  return {float(photons), float(least), float(most)};
}

// Reads a pixel into `row`, with its neighbours if they are binned, and says whether to fit it.
template <class Scalar, class Count>
int read_pixel(const FitArgs& args, const Count* counts, Index pixel, Scalar* row) {
  counts += (args.first_row + pixel) * args.bins;
  const RowSummary own = read_row<false>(counts, args.bins, row);
  put(args.intensity, pixel, own.photons);
  if (args.mask && !args.mask[pixel]) return kFitMasked;
  if (const int status = status_of(args, own); status != kFitOk) return status;

  float photons = own.photons;
  // The first round trusts every neighbour. Only if one is bad does a second leave it out.
  for (bool careful = false; args.binning; careful = true) {
    bool clean = true;
    for (int down = -args.binning; down <= args.binning; ++down) {
      for (int across = -args.binning; across <= args.binning; ++across) {
        if ((down == 0 && across == 0) || !has_neighbour(args, pixel, down, across)) continue;
        const Count* neighbour = counts + (Index(down) * args.width + across) * args.bins;
        Scalar* const nowhere = nullptr;
        if (careful && status_of(args, read_row<false>(neighbour, args.bins, nowhere))) continue;
        const RowSummary added = read_row<true>(neighbour, args.bins, row);
        clean &= status_of(args, added) == kFitOk;
        photons += added.photons;
      }
    }
    if (clean || careful) break;
    photons = read_row<false>(counts, args.bins, row).photons;
  }
  const bool dim = args.estimator == kPoisson && photons < args.min_photons;
  return dim ? kFitTooFewPhotons : kFitOk;
}

template <class V, int N, int kLinear>
void fit_gathered(const FitArgs& args, const FitGroup& group, const V* tile, const Index* pixels,
                  int filled) {
  fit_tile<V, N, kLinear>(args, group, tile, pixels, filled);
}

template <class V, int N = 1>
auto tile_fit(const FitArgs& args) {
  if constexpr (N < kMaxComponents) {
    if (args.components > N) return tile_fit<V, N + 1>(args);
  }
  return args.linear_terms ? fit_gathered<V, N, 2> : fit_gathered<V, N, 0>;
}

// Lanes past `filled` repeat the first pixel, so that they cost no further steps.
void turn_rows(const float* rows, int row_length, int filled, Floats* tile) {
  const float* sources[kLanes];
  for (int i = 0; i < kLanes; ++i) sources[i] = rows + Index(i < filled ? i : 0) * row_length;
  for (int bin = 0; bin < row_length; bin += kLanes) {
    Floats block[kLanes];
    FF_UNROLL
    for (int i = 0; i < kLanes; ++i) block[i] = load(sources[i] + bin);
    transpose(block);
    FF_UNROLL
    for (int i = 0; i < kLanes; ++i) tile[bin + i] = block[i];
  }
}

template <class V>
void fit_pixels(const FitArgs& args, Index begin, Index end, void* workspace) {
  constexpr int kCount = Lane<V>::kCount;
  const int row_length = (args.bins + kCount - 1) / kCount * kCount;
  V* const tile = static_cast<V*>(workspace);
  auto* const rows = reinterpret_cast<ScalarOf<V>*>(kCount > 1 ? tile + row_length : tile);
  const auto fit = tile_fit<V>(args);
  while (begin < end) {
    const Index group = (args.first_pixel + begin) / args.group_pixels;
    const Index stop = vmin(end, (group + 1) * args.group_pixels - args.first_pixel);
    Index pixels[kCount];
    int filled = 0;
    with_dtype(args.dtype, args.counts, [&](const auto* counts) {
      for (; begin < stop && filled < kCount; ++begin) {
        const int status = read_pixel(args, counts, begin, rows + Index(filled) * row_length);
        if (status == kFitOk) {
          pixels[filled++] = begin;
        } else {
          write_unfitted(args, begin, status);
        }
      }
    });
    if (filled == 0) continue;
    if constexpr (kCount > 1) turn_rows(rows, row_length, filled, tile);
    fit(args, args.groups[group], tile, pixels, filled);
  }
}

}  // namespace

void fit_range(const FitArgs& args, Index begin, Index end, void* workspace) {
  (args.precise ? fit_pixels<double> : fit_pixels<Floats>)(args, begin, end, workspace);
}

}  // namespace flimfast::FF_TARGET
