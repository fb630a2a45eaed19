/* Fits a simulated scan line by line, as acquisition software would, and checks the lifetime. */
#include <flimfast.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { BINS = 256, PIXELS = 256, LINES = 8, PHOTONS = 1000 };
static const double PERIOD = 12.5, LIFETIME = 2.5, PULSE_TIME = 1.0, PULSE_SIGMA = 0.1; /* ns */

/* In (0, 1), and the same on every platform. */
static double uniform(void) {
  static uint64_t state = 1;
  state = state * 6364136223846793005u + 1442695040888963407u;
  return ((double)(state >> 32) + 0.5) / 4294967296.0;
}

/* The bin of one photon from a sample with this lifetime. */
static int detect(double lifetime) {
  const double radius = sqrt(-2 * log(uniform()));
  const double pulse = PULSE_TIME + PULSE_SIGMA * radius * cos(6.283185307179586 * uniform());
  return (int)((PERIOD + pulse - lifetime * log(uniform())) / PERIOD * BINS) % BINS;
}

static int failed(flimfast_status status) {
  if (status != FLIMFAST_OK) fprintf(stderr, "flimfast: %s\n", flimfast_last_error());
  return status != FLIMFAST_OK;
}

int main(void) {
  static double irf[BINS];
  static uint16_t counts[PIXELS][BINS];
  float lifetimes[PIXELS];
  uint8_t status[PIXELS];
  double sum = 0;
  int fitted = 0;

  /* Scattered light has no lifetime, so it shows the instrument's response. */
  for (int photon = 0; photon < 200000; ++photon) ++irf[detect(0)];

  flimfast_fit_settings settings;
  flimfast_fit_plan* plan;
  flimfast_fit_defaults(&settings);
  settings.period = PERIOD;
  if (failed(flimfast_fit_create(irf, BINS, PERIOD / BINS, &settings, &plan))) return 1;

  for (int line = 0; line < LINES; ++line) {
    memset(counts, 0, sizeof counts);
    for (int photon = 0; photon < PIXELS * PHOTONS; ++photon) {
      ++counts[photon / PHOTONS][detect(LIFETIME)];
    }
    if (failed(flimfast_fit(plan, counts, FLIMFAST_UINT16, PIXELS, lifetimes, NULL, NULL, NULL,
                            NULL, NULL, NULL, status)))
      break;
    for (int pixel = 0; pixel < PIXELS; ++pixel) {
      if (status[pixel] != FLIMFAST_PIXEL_OK) continue;
      sum += lifetimes[pixel];
      ++fitted;
    }
  }
  flimfast_fit_destroy(plan);

  printf("flimfast %s fitted %d pixels: mean lifetime %.3f ns, true %.3f ns\n", flimfast_version(),
         fitted, sum / fitted, LIFETIME);
  return fitted == LINES * PIXELS && fabs(sum / fitted / LIFETIME - 1) < 0.01 ? 0 : 1;
}
