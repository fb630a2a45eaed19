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

// Gathered pixels of one group, a tile after a tile, and room for one more tile.
template <class V>
struct Batch {
  V* tiles;
  int tile_length, pixel_count;
  Index pixels[kFitBatchTiles * Lane<V>::kCount];
};

template <class Model, class V, int P>
FF_APART void advance(const Model& model, Search<V, P>& search) {
  search.advance(model);
}

FF_INLINE void copy_lane(const void* from, int source, void* to, int target, Index vectors) {
  for (Index i = 0; i < vectors; ++i) {
    static_cast<float*>(to)[i * kLanes + target] =
        static_cast<const float*>(from)[i * kLanes + source];
  }
}

// Pixels that need more steps than most of their tile go on together here, so that no tile waits
// for its slowest lane. A lane is refilled as soon as its result has gone back.
template <class Model>
class Stragglers {
  using LaneSearch = Search<Floats, Model::P>;
  static constexpr Index kVectors = sizeof(LaneSearch) / sizeof(Floats);

 public:
  Stragglers(const FitArgs& args, const FitGroup& group, Floats* counts)
      : model_{args, group, counts}, counts_(counts) {}

  void take(const Floats* counts, LaneSearch& from, int source) {
    if (!started_) {
      __builtin_memcpy(counts_, counts, model_.args.bins * sizeof(Floats));
      search_ = from;
      search_.active = Ints{};
      started_ = true;
    }
    while (!any(!search_.active)) step();
    int target = 0;
    while (search_.active[target]) ++target;
    copy_lane(counts, source, counts_, target, model_.args.bins);
    copy_lane(&from, source, &search_, target, kVectors);
    homes_[target] = {&from, source};
  }

  void finish() {
    while (started_ && any(search_.active)) step();
  }

 private:
  void step() {
    const Ints before = search_.active;
    advance(model_, search_);
    for (int i = 0; i < kLanes; ++i) {
      if (before[i] && !search_.active[i])
        copy_lane(&search_, i, homes_[i].search, homes_[i].lane, kVectors);
    }
  }

  const Model model_;
  Floats* const counts_;
  LaneSearch search_;
  struct {
    LaneSearch* search;
    int lane;
  } homes_[kLanes];
  bool started_ = false;
};

template <class V, int N, int kLinear>
void fit_batch(const FitArgs& args, const FitGroup& group, const Batch<V>& batch) {
  using Model = DecayModel<V, N, kLinear>;
  constexpr int kCount = Lane<V>::kCount;
  const int tiles = (batch.pixel_count + kCount - 1) / kCount;
  const auto model = [&](int tile) {
    return Model{args, group, batch.tiles + Index(tile) * batch.tile_length};
  };
  const auto filled = [&](int tile) { return vmin(kCount, batch.pixel_count - tile * kCount); };
  TileFit<V, Model::P> fits[kCount > 1 ? kFitBatchTiles : 1];
  if constexpr (kCount > 1) {
    // Moving a lane costs about a sixth of a step of one component.
    const float most_moved = tiles == 1 ? 0 : N == 1 ? 2 : kLanes / 2;
    Stragglers<Model> stragglers(args, group, batch.tiles + Index(tiles) * batch.tile_length);
    for (int tile = 0; tile < tiles; ++tile) {
      auto& search = fits[tile].search;
      start_fit(model(tile), fits[tile]);
      while (sum_lanes(search.active ? splat<V>(1) : V{}) > most_moved)
        advance(model(tile), search);
      for (int i = 0; i < filled(tile); ++i) {
        if (search.active[i]) stragglers.take(model(tile).counts, search, i);
      }
    }
    stragglers.finish();
  } else {
    start_fit(model(0), fits[0]);
    while (fits[0].search.active) advance(model(0), fits[0].search);
  }
  for (int tile = 0; tile < tiles; ++tile) {
    finish_fit(model(tile), fits[tile], batch.pixels + tile * kCount, filled(tile));
  }
}

template <class V, int N = 1>
auto batch_fit(const FitArgs& args) {
  if constexpr (N < (Lane<V>::kCount > 1 ? kMaxSingleComponents : kMaxComponents)) {
    if (args.components > N) return batch_fit<V, N + 1>(args);
  }
  return args.linear_terms ? fit_batch<V, N, 2> : fit_batch<V, N, 0>;
}

// Lanes past `filled` repeat the first pixel.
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

// Reads pixels from `next` on until a tile is full, and adds it to the batch.
template <class V>
void gather_tile(const FitArgs& args, Index& next, Index stop, Batch<V>& batch) {
  constexpr int kCount = Lane<V>::kCount;
  V* const tile = batch.tiles + Index(batch.pixel_count / kCount) * batch.tile_length;
  auto* const rows =
      reinterpret_cast<ScalarOf<V>*>(kCount > 1 ? batch.tiles - batch.tile_length : tile);
  int filled = 0;
  with_dtype(args.dtype, args.counts, [&](const auto* counts) {
    for (; next < stop && filled < kCount; ++next) {
      const int status = read_pixel(args, counts, next, rows + Index(filled) * batch.tile_length);
      if (status == kFitOk) {
        batch.pixels[batch.pixel_count + filled++] = next;
      } else {
        write_unfitted(args, next, status);
      }
    }
  });
  if constexpr (kCount > 1) turn_rows(rows, batch.tile_length, filled, tile);
  batch.pixel_count += filled;
}

template <class V>
void fit_pixels(const FitArgs& args, Index begin, Index end, int most_tiles, void* workspace) {
  constexpr int kCount = Lane<V>::kCount;
  Batch<V> batch;
  batch.tile_length = (args.bins + kCount - 1) / kCount * kCount;
  batch.tiles = static_cast<V*>(workspace) + batch.tile_length;  // The rows come first.
  const auto fit = batch_fit<V>(args);
  while (begin < end) {
    const Index group = (args.first_pixel + begin) / args.group_pixels;
    const Index stop = vmin(end, (group + 1) * args.group_pixels - args.first_pixel);
    batch.pixel_count = 0;
    while (begin < stop && batch.pixel_count < most_tiles * kCount)
      gather_tile(args, begin, stop, batch);
    if (batch.pixel_count) fit(args, args.groups[group], batch);
  }
}

}  // namespace

// The workspace holds `most_tiles` + 2 tiles.
void fit_range(const FitArgs& args, Index begin, Index end, int most_tiles, void* workspace) {
  // One curve at a time gains nothing from AVX-512, so run_fit sends it to AVX2.
  if constexpr (kLanes <= 8) {
    if (args.precise) return fit_pixels<double>(args, begin, end, 1, workspace);
  }
  fit_pixels<Floats>(args, begin, end, most_tiles, workspace);
}

}  // namespace flimfast::FF_TARGET
