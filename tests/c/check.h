/* Assertions and inputs that the C tests share. */
#ifndef FLIMFAST_TESTS_CHECK_H_
#define FLIMFAST_TESTS_CHECK_H_

#include <flimfast.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void check(int holds, const char* text, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s\n  last error: %s\n", file, line, text, flimfast_last_error());
  exit(1);
}

#define CHECK(condition) check((condition) != 0, #condition, __FILE__, __LINE__)
#define SUCCEEDS(call) CHECK((call) == FLIMFAST_OK)
#define REFUSED(call, cause) \
  CHECK((call) == FLIMFAST_INVALID_ARGUMENT && strstr(flimfast_last_error(), cause))

/* Exactly as large as asked for, so that AddressSanitizer sees any access beyond it. */
#define ARRAY(type, count) ((type*)calloc((size_t)(count), sizeof(type)))

#define BIN_WIDTH 0.05
#define PULSE_TIME 1.0
#define PULSE_SIGMA 0.1

static inline double normal_below(double z) { return 0.5 * erfc(-z / sqrt(2.0)); }

static inline double irf_in(int bin) {
  const double start = (bin * BIN_WIDTH - PULSE_TIME) / PULSE_SIGMA;
  return normal_below(start + BIN_WIDTH / PULSE_SIGMA) - normal_below(start);
}

/* The share of a Gaussian pulse's fluorescence that has arrived by this time after it. */
static inline double arrived(double time, double lifetime) {
  const double z = time / PULSE_SIGMA, ratio = PULSE_SIGMA / lifetime;
  return normal_below(z) - exp(ratio * ratio / 2 - time / lifetime) * normal_below(z - ratio);
}

/* A bin's share of the photons of one pulse. */
static inline double decay_in(int bin, double lifetime) {
  const double time = bin * BIN_WIDTH - PULSE_TIME;
  return arrived(time + BIN_WIDTH, lifetime) - arrived(time, lifetime);
}

#endif /* FLIMFAST_TESTS_CHECK_H_ */
