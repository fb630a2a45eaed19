// Levenberg-Marquardt with bounds, on all lanes at once. No lane's result depends on another's.
//
// A step is judged by the gradients at its two ends (the trapezoid rule), not by the likelihood.
// That needs no logarithm, and loses no digits to cancellation in bright pixels.
#ifndef FLIMFAST_KERNELS_LEVENBERG_MARQUARDT_H_
#define FLIMFAST_KERNELS_LEVENBERG_MARQUARDT_H_

#include "decay_model.h"

namespace flimfast::FF_TARGET {

// The information, damped, as L D L^T over the free parameters.
template <class V, int P>
struct Factors {
  V lower[P][P], inverse_pivot[P];

  FF_INLINE Factors(const V (&information)[P][P], const MaskOf<V> (&free)[P], V damping) {
    constexpr ScalarOf<V> kResolution = sizeof(ScalarOf<V>) == 4 ? 2e-6 : 1e-13;
    V scaled[P][P];
    FF_UNROLL
    for (int j = 0; j < P; ++j) {
      V pivot = information[j][j] * (1 + damping);
      FF_UNROLL
      for (int k = 0; k < j; ++k) pivot -= lower[j][k] * scaled[j][k];
      // A column that repeats earlier ones leaves only rounding error here.
      pivot = vmax(pivot, information[j][j] * kResolution);
      inverse_pivot[j] = (free[j] & (pivot > ScalarOf<V>(1e-30))) ? reciprocal(pivot) : V{};
      FF_UNROLL
      for (int i = j + 1; i < P; ++i) {
        scaled[i][j] = information[i][j];
        FF_UNROLL
        for (int k = 0; k < j; ++k) scaled[i][j] -= lower[i][k] * scaled[j][k];
        lower[i][j] = scaled[i][j] * inverse_pivot[j];
      }
    }
  }

  // Solves in place. Parameters that are not free get zero.
  FF_INLINE void solve(V (&x)[P]) const {
    FF_UNROLL
    for (int i = 1; i < P; ++i) {
      FF_UNROLL
      for (int j = 0; j < i; ++j) x[i] -= lower[i][j] * x[j];
    }
    FF_UNROLL
    for (int j = P - 1; j >= 0; --j) {
      x[j] *= inverse_pivot[j];
      FF_UNROLL
      for (int i = j + 1; i < P; ++i) x[j] -= lower[i][j] * x[i];
    }
  }
};

// The gradient that the quadratic model predicts after `step`.
template <class V, int P>
FF_INLINE void gradient_after(const Score<V, P>& score, const V (&step)[P], V (&gradient)[P]) {
  FF_UNROLL
  for (int i = 0; i < P; ++i) {
    gradient[i] = score.gradient[i];
    FF_UNROLL
    for (int j = 0; j < P; ++j) {
      gradient[i] -= score.information[i > j ? i : j][i > j ? j : i] * step[j];
    }
  }
}

template <class V, int P>
FF_INLINE V dot(const V (&a)[P], const V (&b)[P]) {
  V sum{};
  FF_UNROLL
  for (int i = 0; i < P; ++i) sum += a[i] * b[i];
  return sum;
}

// The damped step inside the box [least, most]. Parameters that would leave it stop at its wall,
// and the others are solved again.
template <class V, int P>
FF_INLINE void boxed_step(const Score<V, P>& score, V damping, const V (&least)[P],
                          const V (&most)[P], V (&step)[P]) {
  MaskOf<V> free[P];
  V held[P] = {};
  FF_UNROLL
  for (int i = 0; i < P; ++i) free[i] = (score.gradient[i] > 0 ? most[i] : -least[i]) > 0;
  for (int round = 0; round < P; ++round) {
    gradient_after(score, held, step);
    Factors<V, P>(score.information, free, damping).solve(step);
    // Only the wall that is met first holds, as the others may not be met once it does.
    V reach[P], first = splat<V>(1);
    FF_UNROLL
    for (int i = 0; i < P; ++i) {
      const V inside = clamp(step[i], least[i], most[i]);
      reach[i] = (free[i] & (inside != step[i])) ? inside / step[i] : splat<V>(2);
      first = vmin(reach[i], first);
      step[i] = free[i] ? inside : held[i];
    }
    if (!any(first < 1)) break;
    FF_UNROLL
    for (int i = 0; i < P; ++i) {
      held[i] = reach[i] <= first ? step[i] : held[i];
      free[i] = free[i] & (reach[i] > first);
    }
  }
}

// Moves `parameters` to the likelihood's maximum in the lanes that are `active`, leaves the score
// there in `score`, and returns the lanes that did not converge.
template <class Model, class V, int P>
FF_INLINE MaskOf<V> maximise(const Model& model, MaskOf<V> active, V (&parameters)[P],
                             Score<V, P>& score) {
  using Scalar = ScalarOf<V>;
  constexpr int N = Model::kComponents;
  constexpr bool kSingle = sizeof(Scalar) == 4;
  constexpr int kMostSteps = kSingle ? 40 + 40 * N : 400;
  constexpr Scalar kLongestLogStep = 0.7, kSlightDamping = 1e-5;

  V step[P] = {}, trial[P], damping = splat<V>(N > 1 ? 1e-3 : 0), slope{};
  V last_slope = splat<V>(1e30);
  score = {};
  FF_UNROLL
  for (int i = 0; i < P; ++i) trial[i] = parameters[i];

  for (int count = 0; count < kMostSteps && any(active); ++count) {
    const Score<V, P> found = model.score(trial);
    MaskOf<V> accepted = active;
    if (count > 0) {
      const V end_slope = dot(found.gradient, step);
      accepted = active & (slope > 0) & (slope + end_slope > 0);
      // After an overshoot, add the damping that would have stopped at the top of the parabola.
      V diagonal{};
      FF_UNROLL
      for (int i = 0; i < P; ++i) diagonal += score.information[i][i] * step[i] * step[i];
      const V missing = vmin(-end_slope, 8 * slope) / diagonal;
      const V raised = slope > 0 ? damping + missing : 4 * damping + Scalar(0.01);
      const V eased = end_slope > Scalar(-0.1) * slope ? damping * Scalar(0.2) : damping;
      damping = (accepted & (end_slope > Scalar(-0.3) * slope)) ? eased : raised;
    }
    FF_UNROLL
    for (int i = 0; i < P; ++i) {
      parameters[i] = accepted ? trial[i] : parameters[i];
      score.gradient[i] = accepted ? found.gradient[i] : score.gradient[i];
      FF_UNROLL
      for (int j = 0; j <= i; ++j) {
        score.information[i][j] = accepted ? found.information[i][j] : score.information[i][j];
      }
    }

    V least[P], most[P], energy{};
    FF_UNROLL
    for (int i = 0; i < P; ++i) {
      least[i] = Scalar(model.group.lower[i]) - parameters[i];
      most[i] = Scalar(model.group.upper[i]) - parameters[i];
      if (i >= N && i < 2 * N) {
        least[i] = vmax(least[i], splat<V>(-kLongestLogStep));
        most[i] = vmin(most[i], splat<V>(kLongestLogStep));
      } else {
        energy += score.information[i][i] * parameters[i] * parameters[i];
      }
    }
    boxed_step(score, damping, least, most, step);
    slope = dot(score.gradient, step);

    // `slope` is the step's squared length in standard errors, and `energy` that of the signal.
    const V tolerance =
        kSingle ? vmin(splat<V>(3e-3), Scalar(1e-5) * energy) + Scalar(1e-11) * energy
                : vmin(splat<V>(1e-6), Scalar(1e-9) * energy) + Scalar(1e-20) * energy;
    // Damping shortens steps too, so a damped step must be short twice, and not growing.
    const MaskOf<V> settled =
        (damping < kSlightDamping) | ((last_slope <= tolerance) & (vabs(slope) <= last_slope));
    const MaskOf<V> done = active & (vabs(slope) <= tolerance) & settled;
    last_slope = vabs(slope);

    V remaining[P];
    gradient_after(score, step, remaining);
    FF_UNROLL
    for (int i = 0; i < P; ++i) {
      trial[i] = clamp(parameters[i] + step[i], splat<V>(model.group.lower[i]),
                       splat<V>(model.group.upper[i]));
      parameters[i] = done ? trial[i] : parameters[i];
      score.gradient[i] = done ? remaining[i] : score.gradient[i];
    }
    active = active & !done;
  }
  return active;
}

}  // namespace flimfast::FF_TARGET

#endif  // FLIMFAST_KERNELS_LEVENBERG_MARQUARDT_H_
