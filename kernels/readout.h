// Lifetimes and their errors from the channel images of a single-pixel scene.
//
// Two mixes of the channels give a pixel's fluorescence photons f and their moment m, so m / f is
// near the intensity-weighted lifetime. A table of knots removes what bias is left. Where there
// is signal, the ratio is averaged with those neighbours that agree with it within the noise.
#ifndef FLIMFAST_KERNELS_READOUT_H_
#define FLIMFAST_KERNELS_READOUT_H_

#include "readout_args.h"
#include "team.h"

namespace flimfast::FF_TARGET {

template <class V>
class Readout {
 public:
  FF_INLINE Readout(const ReadoutArgs& args, Index scene, float* workspace)
      : args_(args),
        scene_(scene),
        size_(args.size),
        pixels_(args.size * args.size),
        photon_mix_(args.mixes + scene * 2 * args.channels),
        moment_mix_(photon_mix_ + args.channels),
        ratios_(args.ratios + scene * args.knot_count),
        noise_(vmax(args.noise[scene], 1e-30f)),
        planes_(workspace + FF_READOUT_MARGIN(args)) {
    for (int k = 0; k < args.channels; ++k) {
      photon_variance_ += photon_mix_[k] * photon_mix_[k];
      covariance_ += photon_mix_[k] * moment_mix_[k];
      moment_variance_ += moment_mix_[k] * moment_mix_[k];
    }
  }

  FF_INLINE void run() {
    // Each half holds a plane of ratios and a plane of weights, (photons / noise)^2.
    float *from = planes_, *to = planes_ + 2 * pixels_;
    mix(to);
    find_signal(to, from);
    for (int pass = 0; pass < args_.passes; ++pass) {
      smooth(from, to, args_.reach << pass);
      float* const done = to;
      to = from;
      from = done;
    }
    look_up(from);
  }

 private:
  using T = Team<V>;
  using P = Pixels<V>;

  static constexpr float kDisagreement = 4;   // deviations at which a neighbour stops counting
  static constexpr float kFreshShare = 0.3f;  // of a neighbour's weight that is new information

  // The variance of a ratio of weight 1.
  FF_INLINE V variance(V ratio) const {
    return vmax(moment_variance_ + ratio * (ratio * photon_variance_ - 2 * covariance_),
                splat<V>(1e-6f * moment_variance_));
  }

  FF_INLINE void mix(float* sums) const {
    const float* const images = args_.images + scene_ * args_.channels * pixels_;
    for (int i = T::first(); i < pixels_; i += T::stride()) {
      V photons{}, moment{};
      for (int k = 0; k < args_.channels; ++k) {
        const V value = P::get(images + k * pixels_ + i) * (1 / noise_);
        photons += photon_mix_[k] * value;
        moment += moment_mix_[k] * value;
      }
      P::put(sums + i, moment);
      P::put(sums + pixels_ + i, photons);
    }
    T::sync();
  }

  // Missing patterns blur an edge outwards, so the threshold rises beside a bright pixel.
  FF_INLINE void find_signal(const float* sums, float* to) const {
    const float least = args_.threshold * args_.threshold * photon_variance_;
    const V lowest = splat<V>(ratios_[0]), highest = splat<V>(ratios_[args_.knot_count - 1]);
    for (int i = T::first(); i < pixels_; i += T::stride()) {
      V brightest{};
      FF_UNROLL
      for (int tap = 0; tap < 9; ++tap) {
        const V value = neighbour<V>(sums + pixels_, i, size_, tap / 3 - 1, tap % 3 - 1);
        brightest = vmax(value, brightest);
      }
      const V photons = P::get(sums + pixels_ + i), spill = args_.edge_share * brightest;
      const MaskOf<V> signal = (photons > 1e-6f) & (photons * photons > least + spill * spill);
      // Noise may carry a ratio past the knots. Clamping it there would bias the averages.
      const V ratio = clamp(P::get(sums + i) * reciprocal(photons), lowest - highest, 2 * highest);
      P::put(to + i, signal ? ratio : V{});
      P::put(to + pixels_ + i, signal ? photons * photons : V{});
    }
    T::sync();
  }

  FF_INLINE void smooth(const float* from, float* to, int step) const {
    for (int i = T::first(); i < pixels_; i += T::stride()) {
      const V ratio = P::get(from + i), own = P::get(from + pixels_ + i);
      const V scale = reciprocal(variance(ratio) * (kDisagreement * kDisagreement));
      V pull{}, others{};
      FF_UNROLL
      for (int tap = 0; tap < 9; ++tap) {
        if (tap == 4) continue;
        const int down = (tap / 3 - 1) * step, across = (tap % 3 - 1) * step;
        const V weight = neighbour<V>(from + pixels_, i, size_, down, across);
        const V gap = neighbour<V>(from, i, size_, down, across) - ratio;
        const V joint = own * (weight * reciprocal(own + weight + 1e-20f));
        const V agreement = vmax(1.0f - gap * gap * joint * scale, V{});
        const V share = agreement * agreement * weight;
        pull += share * gap;
        others += share;
      }
      P::put(to + i, own > 0.0f ? ratio + pull * reciprocal(own + others) : V{});
      P::put(to + pixels_ + i, own > 0.0f ? own + kFreshShare * others : V{});
    }
    T::sync();
  }

  FF_INLINE void look_up(const float* from) const {
    for (int i = T::first(); i < pixels_; i += T::stride()) {
      const V ratio = P::get(from + i), weight = P::get(from + pixels_ + i);
      V lifetime = splat<V>(args_.knots[0]), slope{};
      for (int knot = 0; knot + 1 < args_.knot_count; ++knot) {
        const float low = ratios_[knot], high = ratios_[knot + 1];
        const float rise = (args_.knots[knot + 1] - args_.knots[knot]) * reciprocal(high - low);
        const MaskOf<V> reached = (knot ? ratio : splat<V>(high)) > low;
        lifetime = reached ? args_.knots[knot] + vmax(ratio - low, V{}) * rise : lifetime;
        slope = reached ? splat<V>(rise) : slope;
      }
      const V longest = splat<V>(args_.knots[args_.knot_count - 1]);
      const V error = vmin(slope * vsqrt(variance(ratio) * reciprocal(weight)), longest);
      const Index at = scene_ * pixels_ + i;
      P::put(args_.lifetimes + at, weight > 0.0f ? vmin(lifetime, longest) : quiet_nan<V>());
      P::put(args_.errors + at, weight > 0.0f ? error : quiet_nan<V>());
    }
    T::sync();
  }

  const ReadoutArgs args_;
  const Index scene_;
  const int size_, pixels_;
  const float *const photon_mix_, *const moment_mix_, *const ratios_;
  const float noise_;
  float* const planes_;
  float photon_variance_ = 0, covariance_ = 0, moment_variance_ = 0;
};

}  // namespace flimfast::FF_TARGET

#endif  // FLIMFAST_KERNELS_READOUT_H_
