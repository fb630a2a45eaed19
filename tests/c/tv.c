#include "check.h"

static float scene_at(int size, int pixel) {
  const int row = pixel / size, column = pixel % size;
  return 8 * row >= size && 8 * row < 5 * size && 8 * column >= 3 * size ? 100.0f : 0.0f;
}

/* The patterns in diagonal order, and what each reads from the scene. */
static void measure(int size, int32_t* rows, float* differences) {
  flimfast_hadamard_plan* plan;
  for (int pixel = 0; pixel < size * size; ++pixel) differences[pixel] = scene_at(size, pixel);
  SUCCEEDS(flimfast_hadamard_create(size * size, FLIMFAST_ORDER_DIAGONAL, 1, &plan));
  SUCCEEDS(flimfast_hadamard(plan, differences, 1, 1, differences));
  SUCCEEDS(flimfast_hadamard_rows(plan, rows));
  flimfast_hadamard_destroy(plan);
}

static void a_scene_comes_back(int size, int measured, int channels) {
  const int pixels = size * size, values = channels * pixels;
  const float noise[2] = {0.1f * (float)size, 1};
  int32_t *rows = ARRAY(int32_t, pixels), iterations[2] = {0, 0};
  float *differences = ARRAY(float, 2 * values), *images = ARRAY(float, 2 * values);
  flimfast_tv_settings settings;
  flimfast_tv_plan* plan;
  for (int channel = 0; channel < 2 * channels; ++channel) {
    measure(size, rows, differences + channel * pixels);
    for (int i = measured; i < pixels; ++i) differences[channel * pixels + i] = NAN;
  }
  differences[values] = NAN;

  SUCCEEDS(flimfast_tv_defaults(&settings));
  settings.channels = channels;
  SUCCEEDS(flimfast_tv_create(size, rows, pixels, &settings, &plan));
  SUCCEEDS(flimfast_tv(plan, differences, noise, 2, measured, images, iterations));
  double error = 0;
  for (int i = 0; i < values; ++i) {
    error += fabs(images[i] - scene_at(size, i % pixels)) / values;
    CHECK(isnan(images[values + i]));
  }
  CHECK(error < 1 && iterations[0] <= settings.most_iterations);
  flimfast_tv_destroy(plan);
  free(rows), free(differences), free(images);
}

static void repeats_are_averaged(void) {
  const int32_t rows[] = {0, 1, 2, 3, 0};
  const float differences[] = {30, 0, 0, 0, 50}, noise = 0.01f;
  float image[4];
  flimfast_tv_plan* plan;
  SUCCEEDS(flimfast_tv_create(2, rows, 5, NULL, &plan));
  SUCCEEDS(flimfast_tv(plan, differences, &noise, 1, 5, image, NULL));
  for (int pixel = 0; pixel < 4; ++pixel) CHECK(fabs(image[pixel] - 10) < 0.1);
  flimfast_tv_destroy(plan);
}

#define SETTING_REFUSED(change, cause)                                \
  do {                                                                \
    flimfast_tv_settings settings;                                    \
    flimfast_tv_defaults(&settings);                                  \
    settings.change;                                                  \
    REFUSED(flimfast_tv_create(2, rows, 2, &settings, &plan), cause); \
  } while (0)

static void bad_input_is_refused(void) {
  const int32_t rows[] = {0, 1, 4};
  float differences[] = {8, 0}, noise = 1, image[4];
  flimfast_tv_plan* plan;
  REFUSED(flimfast_tv_defaults(NULL), "NULL");
  REFUSED(flimfast_tv_create(0, rows, 2, NULL, &plan), "size");
  REFUSED(flimfast_tv_create(3, rows, 2, NULL, &plan), "size");
  REFUSED(flimfast_tv_create(1 << 20, rows, 2, NULL, &plan), "size");
  REFUSED(flimfast_tv_create(2, NULL, 2, NULL, &plan), "'rows' is NULL");
  REFUSED(flimfast_tv_create(2, rows, 0, NULL, &plan), "patterns");
  REFUSED(flimfast_tv_create(2, rows, 3, NULL, &plan), "rows");
  SETTING_REFUSED(weight = NAN, "weight");
  SETTING_REFUSED(coupling = 0, "coupling");
  SETTING_REFUSED(tolerance = NAN, "tolerance");
  SETTING_REFUSED(channels = 0, "channels");
  SETTING_REFUSED(most_iterations = 0, "iteration");
  SETTING_REFUSED(reserved = 1, "reserved");

  SUCCEEDS(flimfast_tv_create(2, rows, 2, NULL, &plan));
  SUCCEEDS(flimfast_tv(plan, NULL, NULL, 0, 2, NULL, NULL));
  REFUSED(flimfast_tv(NULL, differences, &noise, 1, 2, image, NULL), "plan is NULL");
  REFUSED(flimfast_tv(plan, NULL, &noise, 1, 2, image, NULL), "'differences' is NULL");
  REFUSED(flimfast_tv(plan, differences, NULL, 1, 2, image, NULL), "'noise' is NULL");
  REFUSED(flimfast_tv(plan, differences, &noise, 1, 2, NULL, NULL), "'images' is NULL");
  REFUSED(flimfast_tv(plan, differences, &noise, -1, 2, image, NULL), "negative");
  REFUSED(flimfast_tv(plan, differences, &noise, 1, 0, image, NULL), "measured");
  REFUSED(flimfast_tv(plan, differences, &noise, 1, 3, image, NULL), "measured");
  REFUSED(flimfast_tv(plan, image, &noise, 1, 2, image, NULL), "overlaps");
  noise = -1;
  REFUSED(flimfast_tv(plan, differences, &noise, 1, 2, image, NULL), "noise");
  noise = 0;
  SUCCEEDS(flimfast_tv(plan, differences, &noise, 1, 2, image, NULL));
  CHECK(fabs(image[0] - 2) < 0.01);
  noise = NAN;
  SUCCEEDS(flimfast_tv(plan, differences, &noise, 1, 2, image, NULL));
  CHECK(isnan(image[0]));
  flimfast_tv_destroy(plan);
  flimfast_tv_destroy(NULL);
}

int main(void) {
  for (int size = 1; size <= 8; size *= 2) a_scene_comes_back(size, size * size, 1);
  a_scene_comes_back(16, 128, 3);
  a_scene_comes_back(32, 512, 1);
  repeats_are_averaged();
  bad_input_is_refused();
  return 0;
}
