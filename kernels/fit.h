// The lifetime fit of a tile of pixels, from their counts to their entries in the maps.
#ifndef FLIMFAST_KERNELS_FIT_H_
#define FLIMFAST_KERNELS_FIT_H_

#include "levenberg_marquardt.h"

namespace flimfast::FF_TARGET {

// One pixel's own counts, over all bins.
struct RowSummary {
  float photons, least, most;
};

// Whether the counts can be trusted, for the pixel itself and for the neighbours that bin it.
FF_INLINE int status_of(const FitArgs& args, RowSummary row) {
  if (!(vabs(row.photons) < 1e30f)) return kFitNotFinite;
  if (row.least < 0 && args.estimator == kPoisson) return kFitNegative;
  const bool full =
      (args.dtype == kUint8 && row.most == 255) || (args.dtype == kUint16 && row.most == 65535);
  return full ? kFitSaturated : kFitOk;
}

FF_INLINE bool has_neighbour(const FitArgs& args, Index pixel, int down, int across) {
  const Index place = args.first_pixel + pixel;
  const Index x = place % args.width + across, y = place / args.width % args.height + down;
  return x >= 0 && x < args.width && y >= 0 && y < args.height;
}

template <class T, class Value>
FF_INLINE void put(T* map, Index index, Value value) {
  if (map) map[index] = T(value);
}

// Fills the maps of a pixel that is not fitted.
FF_INLINE void write_unfitted(const FitArgs& args, Index pixel, int status) {
  const float nan = quiet_nan<float>();
  const auto fill = [&](auto* map, Index size) FF_LAMBDA {
    for (Index i = 0; map && i < size; ++i) map[pixel * size + i] = nan;
  };
  const int parameters = 2 * args.components + 1 + args.linear_terms;
  fill(args.lifetimes, args.components);
  fill(args.lifetime_errors, args.components);
  fill(args.fractions, args.components);
  fill(args.mean_lifetime, 1);
  fill(args.intensity_weighted_lifetime, 1);
  fill(args.background, 1);
  fill(args.chi2, 1);
  fill(args.scatter, 1);
  fill(args.blank, 1);
  fill(args.deviance, 1);
  fill(args.parameters, parameters);
  fill(args.gradient, parameters);
  fill(args.information, parameters * parameters);
  fill(args.curves, args.bins);
  put(args.status, pixel, status);
}

template <class V>
struct Harmonic {
  V photons, cosine, sine, peak;
};

template <class Model, class V = typename Model::Value>
FF_INLINE Harmonic<V> first_harmonic(const Model& model) {
  const FitGroup& group = model.group;
  const auto *cosine = model.table(group.cosine), *sine = model.table(group.sine);
  Harmonic<V> even = {}, odd = {};  // Two sets of sums, so that each waits half as often.
  const auto add = [&](Harmonic<V>& sums, int bin) FF_LAMBDA {
    const V count = model.counts[bin * kBinStride];
    sums = {sums.photons + count, sums.cosine + count * cosine[bin], sums.sine + count * sine[bin],
            vmax(count, sums.peak)};
  };
  for (int index = 0; index < group.run_count; ++index) {
    const BinRun run = model.args.runs[group.runs + index];
    if (!run.fitted) continue;
    int bin = run.begin;
    for (; bin + 1 < run.end; bin += 2) add(even, bin), add(odd, bin + 1);
    if (bin < run.end) add(even, bin);
  }
  return {even.photons + odd.photons, even.cosine + odd.cosine, even.sine + odd.sine,
          vmax(even.peak, odd.peak)};
}

// Starts at the one exponential that has the pixel's phase and modulus.
template <class Model, class V, int P>
FF_INLINE void guess(const Model& model, const Harmonic<V>& pixel, V (&parameters)[P]) {
  using Scalar = ScalarOf<V>;
  constexpr int N = Model::kComponents;
  const FitGroup& group = model.group;
  const auto along = [&](const StartPoint& point) FF_LAMBDA {
    return pixel.cosine * point.cosine + pixel.sine * point.sine;
  };
  const auto beyond = [&](const StartPoint& point) FF_LAMBDA {
    return pixel.sine * point.cosine - pixel.cosine * point.sine;
  };
  V log_lifetime{}, per_modulus{}, fitted_share{};
  const auto blend = [&](MaskOf<V> chosen, const StartPoint& a, const StartPoint& b, V part)
                         FF_LAMBDA {
    const auto mix = [&](float from, float to) FF_LAMBDA { return from + part * (to - from); };
    log_lifetime = chosen ? mix(a.log_lifetime, b.log_lifetime) : log_lifetime;
    per_modulus = chosen ? mix(a.photons_per_modulus, b.photons_per_modulus) : per_modulus;
    fitted_share = chosen ? mix(a.fitted_share, b.fitted_share) : fitted_share;
  };
  const StartPoint &shortest = group.starts[0], &longest = group.starts[kStartLifetimes - 1];
  blend(V{} == 0, shortest, longest, along(longest) > along(shortest) ? splat<V>(1) : V{});
  V before = beyond(shortest);
  for (int k = 1; k < kStartLifetimes; ++k) {
    const V after = beyond(group.starts[k]);
    const MaskOf<V> between = (before > 0) & (after <= 0);
    if (any(between)) blend(between, group.starts[k - 1], group.starts[k], before / (before - after));
    before = after;
  }

  const V total = vabs(pixel.photons), bins = splat<V>(group.fitted_bins);
  const V modulus = vsqrt(pixel.cosine * pixel.cosine + pixel.sine * pixel.sine);
  const V flat = clamp(total - modulus * per_modulus * fitted_share, Scalar(0.01) * total,
                       Scalar(0.99) * total);
  const V background = clamp(flat / bins, splat<V>(group.lower[2 * N]), splat<V>(group.upper[2 * N]));
  const V photons = vmax(total - background * bins, Scalar(0.01) * total) / fitted_share;
  FF_UNROLL
  for (int i = 0; i < P; ++i) {
    if (i < N) {
      parameters[i] = photons * group.start_share[i];
    } else if (i < 2 * N) {
      const float given = group.start_log_lifetime[i - N];
      const Scalar spread = N == 1 ? 0 : Scalar(1.2) * (i - N) - Scalar(0.7) * (N - 1);
      parameters[i] = given == given ? splat<V>(given) : log_lifetime + spread;
    } else {
      parameters[i] = i == 2 * N ? background : Scalar(0.01) * photons;
    }
    parameters[i] = clamp(parameters[i], splat<V>(group.lower[i]), splat<V>(group.upper[i]));
  }
}

template <class V>
struct Component {
  V lifetime, error, photons;
};

// The components in ns with their standard errors, the shortest first.
template <class Model, class V, int P, int N>
FF_INLINE void describe(const Model& model, const V (&parameters)[P], const Score<V, P>& score,
                        V error_scale, Component<V> (&components)[N]) {
  MaskOf<V> free[P];
  FF_UNROLL
  for (int i = 0; i < P; ++i) free[i] = splat<V>(model.group.lower[i] < model.group.upper[i]) > 0;
  const Factors<V, P> factors(score.information, free, V{});
  FF_UNROLL
  for (int k = 0; k < N; ++k) {
    V column[P] = {};
    column[N + k] = splat<V>(1);
    factors.solve(column);
    // A component without photons says nothing of its lifetime.
    const V variance = (free[N + k] & (column[N + k] <= 0)) ? 1 / V{} : column[N + k] * error_scale;
    const V lifetime = vexp(parameters[N + k]) * ScalarOf<V>(model.args.bin_width);
    components[k] = {lifetime, lifetime * vsqrt(variance), parameters[k]};
    FF_UNROLL
    for (int j = k; j > 0; --j) {
      const Component<V> a = components[j - 1], b = components[j];
      const MaskOf<V> swap = b.lifetime < a.lifetime;
      const auto pick = [&](const Component<V>& x, const Component<V>& y) FF_LAMBDA {
        return Component<V>{swap ? x.lifetime : y.lifetime, swap ? x.error : y.error,
                            swap ? x.photons : y.photons};
      };
      components[j - 1] = pick(b, a);
      components[j] = pick(a, b);
    }
  }
}

template <int N, class V, int P>
FF_INLINE void write_details(const FitArgs& args, Index pixel, int index, const V (&parameters)[P],
                             const Score<V, P>& score) {
  const double log_bin_width = vlog(args.bin_width);
  FF_UNROLL
  for (int i = 0; i < P; ++i) {
    const double to_ns = i >= N && i < 2 * N ? log_bin_width : 0;
    put(args.parameters, pixel * P + i, lane(parameters[i], index) + to_ns);
    put(args.gradient, pixel * P + i, lane(score.gradient[i], index));
    FF_UNROLL
    for (int j = 0; j <= i; ++j) {
      put(args.information, (pixel * P + i) * P + j, lane(score.information[i][j], index));
      put(args.information, (pixel * P + j) * P + i, lane(score.information[i][j], index));
    }
  }
}

// Fits the first `filled` lanes of `counts`, which hold the listed pixels of one group.
template <class V, int N, int kLinear>
FF_INLINE void fit_tile(const FitArgs& args, const FitGroup& group, const V* counts,
                        const Index* pixels, int filled) {
  using Scalar = ScalarOf<V>;
  using Model = DecayModel<V, N, kLinear>;
  constexpr int P = Model::P;
  Model model{args, group, counts, V{}};
  const Harmonic<V> harmonic = first_harmonic(model);
  // Counts peak at one photon or more. Data on a smaller scale keep the same proportions.
  const V photon = clamp(harmonic.peak, splat<V>(1e-20), splat<V>(1));
  model.least_variance = args.estimator == kPoisson ? Scalar(0.01) * photon : photon;
  const MaskOf<V> bright = (harmonic.photons >= args.min_photons) & (harmonic.peak > 0);

  V parameters[P];
  Score<V, P> score;
  guess(model, harmonic, parameters);
  const MaskOf<V> unsettled = maximise(model, bright, parameters, score);
  const Goodness<V> goodness = model.goodness(parameters);

  int freedom = group.fitted_bins;
  V on_bound{};
  FF_UNROLL
  for (int i = 0; i < P; ++i) {
    if (group.lower[i] == group.upper[i]) continue;
    --freedom;
    if (i < N || i >= 2 * N) continue;
    const V margin = vmin(parameters[i] - Scalar(group.lower[i]), Scalar(group.upper[i]) - parameters[i]);
    on_bound = margin < Scalar(1e-5) ? splat<V>(1) : on_bound;
  }
  const V chi2 = goodness.deviance / Scalar(freedom > 0 ? freedom : 1);
  Component<V> components[N];
  describe(model, parameters, score, args.estimator == kWeighted ? chi2 : splat<V>(1), components);
  V photons{}, amplitude{}, delay{};
  FF_UNROLL
  for (int k = 0; k < N; ++k) {
    photons += components[k].photons;
    amplitude += components[k].photons / components[k].lifetime;
    delay += components[k].photons * components[k].lifetime;
  }

  // A decay must stand out of the noise by 3.5 sigma, or be a large part of a dim pixel.
  const V mean = harmonic.photons / Scalar(group.fitted_bins);
  const V noise = args.estimator == kWeighted ? goodness.noise : mean * photon;
  const V least_contrast = vmin(12 * noise, Scalar(0.1) * mean * harmonic.photons);
  const MaskOf<V> decays = (goodness.contrast > least_contrast) & (photons > 0);
  V status = on_bound * Scalar(kFitAtBound);
  status = unsettled ? splat<V>(kFitNotConverged) : status;
  status = decays ? status : splat<V>(kFitNoDecay);
  const V kept = status > Scalar(kFitAtBound) ? quiet_nan<V>() : splat<V>(1);

  for (int index = 0; index < filled; ++index) {
    const Index pixel = pixels[index];
    if (!lane(bright, index)) {
      write_unfitted(args, pixel, kFitTooFewPhotons);
      continue;
    }
    FF_UNROLL
    for (int k = 0; k < N; ++k) {
      const Component<V>& component = components[k];
      const V fraction = component.photons / component.lifetime / amplitude;
      put(args.lifetimes, pixel * N + k, lane(kept * component.lifetime, index));
      put(args.lifetime_errors, pixel * N + k, lane(kept * component.error, index));
      put(args.fractions, pixel * N + k, lane(kept * fraction, index));
    }
    put(args.mean_lifetime, pixel, lane(kept * photons / amplitude, index));
    put(args.intensity_weighted_lifetime, pixel, lane(kept * delay / photons, index));
    put(args.background, pixel, lane(decays ? parameters[2 * N] : mean, index));
    put(args.chi2, pixel, lane(chi2, index));
    put(args.status, pixel, lane(status, index));
    put(args.deviance, pixel, lane(goodness.deviance, index));
    if constexpr (kLinear > 0) {
      put(args.scatter, pixel, lane(parameters[2 * N + 1], index));
      put(args.blank, pixel, lane(parameters[2 * N + 2], index));
    }
    if (args.parameters) write_details<N>(args, pixel, index, parameters, score);
  }
  if (!args.curves) return;
  model.template for_each_bin<true>(parameters, [&](int bin, V value, const V*) FF_LAMBDA {
    if (args.estimator == kPoisson) value = vmax(value, V{});
    for (int index = 0; index < filled; ++index) {
      if (lane(bright, index)) args.curves[pixels[index] * args.bins + bin] = lane(value, index);
    }
  });
}

}  // namespace flimfast::FF_TARGET

#endif  // FLIMFAST_KERNELS_FIT_H_
