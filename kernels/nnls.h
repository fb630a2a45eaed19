// Small non-negative least-squares problems, by Lawson and Hanson's active sets on the normal
// equations. Each problem takes its own path, so one thread solves one.
#ifndef FLIMFAST_KERNELS_NNLS_H_
#define FLIMFAST_KERNELS_NNLS_H_

#include "lanes.h"
#include "nnls_args.h"

namespace flimfast::FF_TARGET {

// The least-squares solution over the unknowns in the bit set `chosen`, and zero for the others.
// Returns false where they are not independent.
FF_INLINE bool solve_chosen(const double* gram, const double* right, int n, u32 chosen, double* x) {
  int index[kNnlsMostUnknowns], count = 0;
  double lower[kNnlsMostUnknowns * (kNnlsMostUnknowns + 1) / 2], y[kNnlsMostUnknowns];
  const auto at = [&](int row, int column) -> double& {
    return lower[row * (row + 1) / 2 + column];
  };
  for (int i = 0; i < n; ++i) {
    x[i] = 0;
    if (chosen >> i & 1) index[count++] = i;
  }
  // Cholesky's factor, with the reciprocals of its diagonal, and the forward substitution.
  for (int i = 0; i < count; ++i) {
    const double* const row = gram + index[i] * n;
    double pivot = row[index[i]], rest = right[index[i]];
    for (int j = 0; j < i; ++j) {
      double sum = row[index[j]];
      for (int k = 0; k < j; ++k) sum -= at(i, k) * at(j, k);
      sum *= at(j, j);
      at(i, j) = sum;
      pivot -= sum * sum;
      rest -= sum * y[j];
    }
    if (!(pivot > 1e-11 * row[index[i]])) return false;
    at(i, i) = 1 / vsqrt(pivot);
    y[i] = rest * at(i, i);
  }
  for (int i = count - 1; i >= 0; --i) {
    for (int j = i + 1; j < count; ++j) y[i] -= at(j, i) * y[j];
    x[index[i]] = y[i] *= at(i, i);
  }
  return true;
}

FF_INLINE void solve_nnls(const NnlsArgs& args, Index problem) {
  const int n = args.unknowns;
  const double* const gram = args.gram + problem * n * n;
  const double* const right = args.right + problem * n;
  double x[kNnlsMostUnknowns] = {}, trial[kNnlsMostUnknowns], best_gain = 0;
  u32 chosen = 0, refused = 0;
  for (int round = 0; round < 4 * n; ++round) {
    // The unknown that would lower the squared residual most by itself comes in.
    int next = -1;
    double gain = 1e-18 * best_gain;
    for (int i = 0; i < n; ++i) {
      if ((chosen | refused) >> i & 1) continue;
      double slope = right[i];
      for (int j = 0; j < n; ++j) slope -= gram[i * n + j] * x[j];
      if ((slope > 0 || i >= args.bounded) && slope * slope > gain * gram[i * n + i]) {
        gain = slope * slope / gram[i * n + i];
        next = i;
      }
    }
    if (next < 0) break;
    best_gain = vmax(gain, best_gain);
    if (!solve_chosen(gram, right, n, chosen | 1u << next, trial) ||
        (next < args.bounded && trial[next] <= 0)) {
      refused |= 1u << next;
      continue;
    }
    chosen |= 1u << next;
    refused = 0;
    // Go towards the trial until an unknown meets zero, drop that one, and try again.
    for (int leaving = 0; leaving >= 0;) {
      double share = 1;
      leaving = -1;
      for (int i = 0; i < args.bounded; ++i) {
        if (trial[i] < 0 && x[i] < share * (x[i] - trial[i])) {
          share = x[i] / (x[i] - trial[i]);
          leaving = i;
        }
      }
      for (int i = 0; i < n; ++i) x[i] += share * (trial[i] - x[i]);
      if (leaving < 0) break;
      x[leaving] = 0;
      chosen &= ~(1u << leaving);
      if (!solve_chosen(gram, right, n, chosen, trial)) break;
    }
  }
  for (int i = 0; i < n; ++i) {
    args.solution[problem * n + i] = i < args.bounded ? vmax(x[i], 0.0) : x[i];
  }
}

}  // namespace flimfast::FF_TARGET

#endif  // FLIMFAST_KERNELS_NNLS_H_
