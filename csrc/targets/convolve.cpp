#include "kernels/convolve.h"

namespace flimfast::FF_TARGET {
namespace {

// Fills `samples` with a curve in each lane. The last curve stands in for missing ones.
template <class Count>
void gather_curves(const Count* curves, int rows, int bins, Floats* samples) {
  Index offsets[kLanes];
  for (int r = 0; r < kLanes; ++r) offsets[r] = Index(vmin(r, rows - 1)) * bins;
  for (int next = 0; next < bins && bins >= kLanes; next += kLanes) {
    const int bin = vmin(next, bins - kLanes);
    Floats square[kLanes];
    FF_UNROLL
    for (int r = 0; r < kLanes; ++r) square[r] = load(curves + offsets[r] + bin);
    FF_UNROLL
    for (Index byte = 0; byte < Index(sizeof(Count)) * kLanes * kLanes; byte += 64) {
      prefetch_bytes(curves + Index(rows) * bins, Index(sizeof(Count)) * kLanes * next + byte);
    }
    transpose(square);
    FF_UNROLL
    for (int i = 0; i < kLanes; ++i) samples[bin + i] = square[i];
  }
  for (int bin = 0; bin < bins && bins < kLanes; ++bin) {
    for (int r = 0; r < kLanes; ++r) samples[bin][r] = float(curves[offsets[r] + bin]);
  }
}

void scatter_curves(const Floats* samples, int rows, int bins, float* curves) {
  for (int next = 0; next < bins && bins >= kLanes; next += kLanes) {
    const int bin = vmin(next, bins - kLanes);
    Floats square[kLanes];
    FF_UNROLL
    for (int i = 0; i < kLanes; ++i) square[i] = samples[bin + i];
    FF_UNROLL
    for (Index byte = 0; byte < 4 * kLanes * kLanes; byte += 64) {
      prefetch_bytes(curves + Index(rows) * bins, Index(4) * kLanes * next + byte);
    }
    transpose(square);
    FF_UNROLL
    for (int r = 0; r < kLanes; ++r) {
      if (r < rows) store(curves + Index(r) * bins + bin, square[r]);
    }
  }
  for (int bin = 0; bin < bins && bins < kLanes; ++bin) {
    for (int r = 0; r < rows; ++r) curves[r * bins + bin] = samples[bin][r];
  }
}

}  // namespace

// The workspace holds `points` complex vectors.
void convolve_rows(const ConvolveArgs& args, Index begin, Index end, void* workspace) {
  Floats* samples = static_cast<Floats*>(workspace);
  const int bins = args.bins;
  for (Index row = begin; row < end; row += kLanes) {
    const int rows = int(vmin<Index>(kLanes, end - row));
    with_dtype(args.dtype, args.curves,
               [&](auto curves) { gather_curves(curves + row * bins, rows, bins, samples); });
    for (int bin = bins; bin < 2 * args.points; ++bin) samples[bin] = Floats{};
    convolve_points(args, Points<Floats>{reinterpret_cast<Complex<Floats>*>(samples)});
    scatter_curves(samples, rows, bins, args.out + row * bins);
  }
}

}  // namespace flimfast::FF_TARGET
