#include "check.h"

enum { BINS = 203, PIXELS = 37 };
static double irf[BINS];

static flimfast_fit_settings defaults(void) {
  flimfast_fit_settings settings;
  SUCCEEDS(flimfast_fit_defaults(&settings));
  return settings;
}

static flimfast_status fit_lifetimes(const flimfast_fit_plan* plan, const void* counts,
                                     flimfast_dtype dtype, int64_t pixels, float* lifetimes) {
  return flimfast_fit(plan, counts, dtype, pixels, lifetimes, NULL, NULL, NULL, NULL, NULL, NULL,
                      NULL);
}

static int near(double value, double expected) { return fabs(value / expected - 1) < 0.01; }

static void every_output_is_right_and_bad_pixels_stay_alone(void) {
  float *counts = ARRAY(float, PIXELS* BINS), *maps[7];
  uint8_t* status = ARRAY(uint8_t, PIXELS);
  flimfast_fit_plan* plan;
  for (int i = 0; i < 7; ++i) maps[i] = ARRAY(float, PIXELS);
  for (int i = 0; i < PIXELS * BINS; ++i) {
    counts[i] = (float)(5000 * decay_in(i % BINS, 0.3 + 0.02 * (i / BINS)) + 2);
  }
  counts[0 * BINS + 50] = NAN;
  counts[1 * BINS + 50] = INFINITY;
  counts[2 * BINS + 50] = -1;
  memset(counts + 3 * BINS, 0, BINS * sizeof(float));

  SUCCEEDS(flimfast_fit_create(irf, BINS, BIN_WIDTH, NULL, &plan));
  SUCCEEDS(flimfast_fit(plan, counts, FLIMFAST_FLOAT32, PIXELS, maps[0], maps[1], maps[2], maps[3],
                        maps[4], maps[5], maps[6], status));
  CHECK(status[0] == FLIMFAST_PIXEL_NOT_FINITE && status[1] == FLIMFAST_PIXEL_NOT_FINITE);
  CHECK(status[2] == FLIMFAST_PIXEL_NEGATIVE && status[3] == FLIMFAST_PIXEL_TOO_FEW_PHOTONS);
  for (int pixel = 0; pixel < 4; ++pixel) CHECK(isnan(maps[0][pixel]));
  for (int pixel = 4; pixel < PIXELS; ++pixel) {
    CHECK(status[pixel] == FLIMFAST_PIXEL_OK && near(maps[0][pixel], 0.3 + 0.02 * pixel));
    CHECK(maps[1][pixel] > 0 && maps[1][pixel] < 0.05 && near(maps[2][pixel], 1));
    CHECK(near(maps[3][pixel], maps[0][pixel]) && near(maps[4][pixel], 5000 + 2 * BINS));
    CHECK(near(maps[5][pixel], 2) && maps[6][pixel] < 0.01);
  }
  flimfast_fit_destroy(plan);
  for (int i = 0; i < 7; ++i) free(maps[i]);
  free(counts), free(status);
}

#define CHECK_TYPE(type, dtype)                                  \
  do {                                                           \
    type* counts = ARRAY(type, BINS);                            \
    float lifetime = 0;                                          \
    for (int bin = 0; bin < BINS; ++bin)                         \
      counts[bin] = (type)lround(4000 * decay_in(bin, 1.5) + 9); \
    SUCCEEDS(fit_lifetimes(plan, counts, dtype, 1, &lifetime));  \
    CHECK(near(lifetime, 1.5));                                  \
    free(counts);                                                \
  } while (0)

static void every_type_is_read(void) {
  flimfast_fit_plan* plan;
  SUCCEEDS(flimfast_fit_create(irf, BINS, BIN_WIDTH, NULL, &plan));
  CHECK_TYPE(uint8_t, FLIMFAST_UINT8);
  CHECK_TYPE(uint16_t, FLIMFAST_UINT16);
  CHECK_TYPE(uint32_t, FLIMFAST_UINT32);
  CHECK_TYPE(float, FLIMFAST_FLOAT32);
  CHECK_TYPE(double, FLIMFAST_FLOAT64);
  CHECK_TYPE(int32_t, FLIMFAST_INT32);
  CHECK_TYPE(int64_t, FLIMFAST_INT64);
  flimfast_fit_destroy(plan);
}

static void fit_one(const double* response, flimfast_fit_settings settings, const double* counts,
                    float* lifetimes) {
  flimfast_fit_plan* plan;
  SUCCEEDS(flimfast_fit_create(response, BINS, BIN_WIDTH, &settings, &plan));
  SUCCEEDS(fit_lifetimes(plan, counts, FLIMFAST_FLOAT64, 1, lifetimes));
  flimfast_fit_destroy(plan);
}

static void settings_take_effect(void) {
  double counts[BINS];
  float lifetimes[FLIMFAST_MAX_COMPONENTS];
  flimfast_fit_settings settings = defaults();

  /* Three bins late, with the earlier pulses of a 12.5 ns period, and spoilt at both ends. */
  for (int bin = 0; bin < BINS; ++bin) {
    counts[bin] = 0;
    for (int pulse = 0; pulse < 9; ++pulse) counts[bin] += 1e5 * decay_in(bin - 3 + 250 * pulse, 4);
  }
  counts[4] = counts[190] = 1e5;
  settings.period = 12.5, settings.shift = 3 * BIN_WIDTH;
  settings.first_bin = 5, settings.end_bin = 190;
  settings.background_lower = settings.background_upper = 0;
  fit_one(irf, settings, counts, lifetimes);
  CHECK(near(lifetimes[0], 4));
  settings.tail = 1, settings.first_bin = 40, settings.estimator = FLIMFAST_NEYMAN;
  fit_one(NULL, settings, counts, lifetimes);
  CHECK(near(lifetimes[0], 4));

  for (int bin = 0; bin < BINS; ++bin) counts[bin] = 1e5 * (decay_in(bin, 0.4) + decay_in(bin, 2));
  settings = defaults(), settings.components = 2;
  fit_one(irf, settings, counts, lifetimes);
  CHECK(near(lifetimes[0], 0.4) && near(lifetimes[1], 2));
  for (settings.components = 2; settings.components <= 4; ++settings.components) {
    settings.lifetime_lower[0] = settings.lifetime_upper[0] = 0.2;
    settings.lifetime_lower[1] = 0.3, settings.lifetime_start[1] = 0.5;
    fit_one(irf, settings, counts, lifetimes);
    CHECK(settings.components > 2 || near(lifetimes[0], 0.2));
  }
}

#define SETTING_REFUSED(change, cause)                                           \
  do {                                                                           \
    flimfast_fit_settings settings = defaults();                                 \
    settings.change;                                                             \
    REFUSED(flimfast_fit_create(irf, BINS, BIN_WIDTH, &settings, &plan), cause); \
  } while (0)

static void bad_plans_are_refused(void) {
  const double flaws[] = {NAN, INFINITY, -1};
  double flawed[BINS] = {0};
  flimfast_fit_plan* plan = (flimfast_fit_plan*)flawed;
  REFUSED(flimfast_fit_defaults(NULL), "NULL");
  REFUSED(flimfast_fit_create(NULL, BINS, BIN_WIDTH, NULL, &plan), "'irf' is NULL");
  CHECK(plan == NULL);
  REFUSED(flimfast_fit_create(irf, BINS, BIN_WIDTH, NULL, NULL), "NULL");
  REFUSED(flimfast_fit_create(irf, 0, BIN_WIDTH, NULL, &plan), "bins");
  REFUSED(flimfast_fit_create(irf, INT32_MAX, BIN_WIDTH, NULL, &plan), "bins");
  REFUSED(flimfast_fit_create(irf, BINS, 0, NULL, &plan), "bin width");
  REFUSED(flimfast_fit_create(flawed, BINS, BIN_WIDTH, NULL, &plan), "IRF");
  for (int i = 0; i < 3; ++i) {
    flawed[0] = 5, flawed[1] = flaws[i];
    REFUSED(flimfast_fit_create(flawed, BINS, BIN_WIDTH, NULL, &plan), "IRF");
    REFUSED(flimfast_fit_create(irf, BINS, flaws[i], NULL, &plan), "bin width");
    SETTING_REFUSED(period = flaws[i], "period");
  }
  SETTING_REFUSED(shift = NAN, "shift");
  SETTING_REFUSED(min_photons = NAN, "threshold");
  SETTING_REFUSED(background_lower = NAN, "bounds");
  SETTING_REFUSED(lifetime_lower[0] = NAN, "bounds");
  SETTING_REFUSED(lifetime_upper[0] = -1, "bounds");
  SETTING_REFUSED(lifetime_start[0] = -1, "lifetimes");
  SETTING_REFUSED(components = 0, "components");
  SETTING_REFUSED(components = 5, "components");
  SETTING_REFUSED(estimator = 2, "estimator");
  SETTING_REFUSED(first_bin = -1, "range");
  SETTING_REFUSED(end_bin = BINS + 1, "range");
  SETTING_REFUSED(end_bin = 2, "fewer bins");
  SETTING_REFUSED(threads = -1, "threads");
  flimfast_fit_destroy(NULL);
}

/* Values that are valid but absurd give a plan that runs, or a refusal. */
static void extreme_settings_do_no_harm(void) {
  const double values[] = {1e-300, 1e-9, 1e9, 1e300};
  double counts[BINS];
  for (int bin = 0; bin < BINS; ++bin) counts[bin] = 1000 * decay_in(bin, 1);
  for (int i = 0; i < 4 * 5; ++i) {
    flimfast_fit_settings settings = defaults();
    flimfast_fit_plan* plan;
    float lifetime;
    double bin_width = BIN_WIDTH;
    double* const changed[] = {&bin_width, &settings.period, &settings.shift,
                               settings.lifetime_start, settings.lifetime_upper};
    settings.period = 12.5;
    *changed[i / 4] = values[i % 4];
    const flimfast_status status = flimfast_fit_create(irf, BINS, bin_width, &settings, &plan);
    CHECK(status == FLIMFAST_OK || status == FLIMFAST_INVALID_ARGUMENT);
    if (plan) SUCCEEDS(fit_lifetimes(plan, counts, FLIMFAST_FLOAT64, 1, &lifetime));
    flimfast_fit_destroy(plan);
  }
}

static void bad_calls_are_refused(void) {
  float counts[BINS + 1] = {0}, lifetime = 7;
  flimfast_fit_plan* plan;
  SUCCEEDS(flimfast_fit_create(irf, BINS, BIN_WIDTH, NULL, &plan));
  SUCCEEDS(fit_lifetimes(plan, NULL, FLIMFAST_FLOAT32, 0, NULL));
  SUCCEEDS(fit_lifetimes(plan, counts, FLIMFAST_FLOAT32, 1, NULL));
  REFUSED(fit_lifetimes(NULL, counts, FLIMFAST_FLOAT32, 1, &lifetime), "plan is NULL");
  REFUSED(fit_lifetimes(plan, NULL, FLIMFAST_FLOAT32, 1, &lifetime), "'counts' is NULL");
  REFUSED(fit_lifetimes(plan, counts, 7, 1, &lifetime), "dtype");
  REFUSED(fit_lifetimes(plan, counts, -1, 1, &lifetime), "dtype");
  REFUSED(fit_lifetimes(plan, counts, FLIMFAST_FLOAT32, -1, &lifetime), "negative");
  REFUSED(fit_lifetimes(plan, counts, FLIMFAST_FLOAT32, INT64_MAX, &lifetime), "larger");
  REFUSED(fit_lifetimes(plan, (char*)counts + 1, FLIMFAST_FLOAT32, 1, &lifetime), "aligned");
  REFUSED(fit_lifetimes(plan, counts, FLIMFAST_FLOAT32, 1, counts + BINS - 1), "overlaps");
  SUCCEEDS(fit_lifetimes(plan, counts, FLIMFAST_FLOAT32, 1, counts + BINS));
  CHECK(lifetime == 7);
  flimfast_fit_destroy(plan);
}

int main(void) {
  int major, minor, patch;
  CHECK(sscanf(flimfast_version(), "%d.%d.%d", &major, &minor, &patch) == 3);
  CHECK(*flimfast_last_error() == 0);
  for (int status = -1; status < 5; ++status) CHECK(*flimfast_status_message(status));
  for (int bin = 0; bin < BINS; ++bin) irf[bin] = irf_in(bin);
  every_output_is_right_and_bad_pixels_stay_alone();
  every_type_is_read();
  settings_take_effect();
  bad_plans_are_refused();
  extreme_settings_do_no_harm();
  bad_calls_are_refused();
  return 0;
}
