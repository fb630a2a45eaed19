// The decay that is fitted, and its likelihood, with one pixel in each lane.
//
//   model[i] = sum_k photons_k exponential_k[i] + background + scatter r[i] + blank b[i]
//
// Every estimator solves sum_i (counts - model) / variance * d model = 0. The Poisson variance is
// the model, floored at a small value. Below the floor the likelihood continues as a parabola, so
// the background may go negative without a constraint, and the equations stay unbiased.
#ifndef FLIMFAST_KERNELS_DECAY_MODEL_H_
#define FLIMFAST_KERNELS_DECAY_MODEL_H_

#include "exponential.h"

namespace flimfast::FF_TARGET {

// A bin's counts for all lanes lie together. Under CUDA the next bin is a warp further on.
#ifdef FF_CUDA
constexpr int kBinStride = kWarp;
#else
constexpr int kBinStride = 1;
#endif

// The log-likelihood's gradient, and the lower triangle of the Fisher information.
template <class V, int P>
struct Score {
  V gradient[P];
  V information[P][P];
};

template <class V>
struct Goodness {
  V deviance;
  V contrast;  // The sum of squares of the model about its mean.
  V noise;     // The mean variance of a bin, where the weights alone do not give it.
};

template <class V, int N, int kLinear>
struct DecayModel {
  using Value = V;
  using Scalar = ScalarOf<V>;
  static constexpr int kComponents = N, kBackground = 2 * N, P = 2 * N + 1 + kLinear;

  const FitArgs& args;
  const FitGroup& group;
  const V* counts;
  V least_variance;

  FF_INLINE const Scalar* table(Index offset) const {
    return static_cast<const Scalar*>(args.table) + offset;
  }

  // Calls visit(bin, model, columns) for each fitted bin, or for all. The columns are the model's
  // derivatives, those by ln(lifetime) still to be multiplied by the component's photons.
  template <bool kAllBins, class Visit>
  FF_INLINE void for_each_bin(const V (&parameters)[P], Visit&& visit) const {
    Exponential<V> components[N];
    FF_UNROLL
    for (int k = 0; k < N; ++k) components[k].start(parameters[N + k], group, table(0));
    for (int index = 0; index < group.run_count; ++index) {
      const BinRun run = args.runs[group.runs + index];
      if (!run.fitted && !kAllBins) {
        if (index + 1 == group.run_count) break;
        walk<true>(run, parameters, components, [](int, V, const V*) {});
      } else if (run.excited) {
        walk<true>(run, parameters, components, visit);
      } else {
        walk<false>(run, parameters, components, visit);
      }
    }
  }

  FF_INLINE Score<V, P> score(const V (&parameters)[P]) const {
    if (args.estimator == kPoisson) {
      return score(parameters, [&](int, V, V model) FF_LAMBDA {
        return reciprocal(vmax(model, least_variance));
      });
    }
    return score(parameters, [&](int bin, V count, V) FF_LAMBDA { return weight(bin, count); });
  }

  FF_INLINE Goodness<V> goodness(const V (&parameters)[P]) const {
    V misfit{}, below_floor{}, weights{}, sum{}, squares{};
    const auto add_contrast = [&](V model) FF_LAMBDA {
      const V signal = model - parameters[kBackground];
      sum += signal;
      squares += signal * signal;
    };
    if (args.estimator == kPoisson) {
      for_each_bin<false>(parameters, [&](int bin, V model, const V*) FF_LAMBDA {
        const V count = counts[bin * kBinStride];
        const V expected = vmax(model, least_variance), seen = vmax(count, least_variance);
        misfit += count * log_ratio(seen, expected) + (expected - seen);
        below_floor += (expected - model) * ((count - model) + (count - expected)) +
                       (seen - count) * (seen - count);
        add_contrast(model);
      });
      misfit = vmax(2 * misfit + below_floor / least_variance, V{});
    } else {
      for_each_bin<false>(parameters, [&](int bin, V model, const V*) FF_LAMBDA {
        const V count = counts[bin * kBinStride], inverse_variance = weight(bin, count);
        misfit += inverse_variance * (count - model) * (count - model);
        weights += inverse_variance;
        add_contrast(model);
      });
    }
    return {misfit, squares - sum * sum / Scalar(group.fitted_bins), misfit / weights};
  }

 private:
  FF_INLINE V weight(int bin, V count) const {
    const V given = splat<V>(table(group.weight)[bin]);
    return args.estimator == kNeyman ? given * reciprocal(vmax(count, least_variance)) : given;
  }

  template <bool kExcited, class Visit>
  FF_INLINE void walk(BinRun run, const V (&parameters)[P], Exponential<V> (&components)[N],
                      Visit&& visit) const {
    const Scalar *response = table(group.response), *blank = table(group.blank);
    for (int bin = run.begin; bin < run.end; ++bin) {
      V columns[P], model = parameters[kBackground];
      FF_UNROLL
      for (int k = 0; k < N; ++k) {
        components[k].template advance<kExcited>(response[bin], columns[k], columns[N + k]);
        model += parameters[k] * columns[k];
      }
      columns[kBackground] = splat<V>(1);
      FF_UNROLL
      for (int j = kBackground + 1; j < P; ++j) {
        columns[j] = splat<V>(j == kBackground + 1 ? response[bin] : blank[bin]);
        model += parameters[j] * columns[j];
      }
      visit(bin, model, columns);
    }
  }

  template <class Weight>
  FF_INLINE Score<V, P> score(const V (&parameters)[P], Weight&& weight_of) const {
    Score<V, P> sums = {};
    for_each_bin<false>(parameters, [&](int bin, V model, const V* columns) FF_LAMBDA {
      const V count = counts[bin * kBinStride];
      const V inverse_variance = weight_of(bin, count, model), residual = count - model;
      FF_UNROLL
      for (int j = 0; j < P; ++j) {
        const V weighted = inverse_variance * columns[j];
        sums.gradient[j] += weighted * residual;
        FF_UNROLL
        for (int i = j; i < P; ++i) sums.information[i][j] += weighted * columns[i];
      }
    });
    FF_UNROLL
    for (int k = 0; k < N; ++k) {
      sums.gradient[N + k] *= parameters[k];
      FF_UNROLL
      for (int j = 0; j <= N + k; ++j) sums.information[N + k][j] *= parameters[k];
      FF_UNROLL
      for (int i = N + k; i < P; ++i) sums.information[i][N + k] *= parameters[k];
    }
    return sums;
  }
};

}  // namespace flimfast::FF_TARGET

#endif  // FLIMFAST_KERNELS_DECAY_MODEL_H_
