#include "check.h"

static float sample(int64_t index) { return (float)(index * 7919 % 23 - 11); }

static float hadamard_entry(int row, int column) {
  float sign = 1;
  for (int bits = row & column; bits; bits &= bits - 1) sign = -sign;
  return sign;
}

static void hadamard_is_the_matrix(int outer, int length, int inner, int order) {
  const int count = outer * length * inner;
  float *source = ARRAY(float, count), *target = ARRAY(float, count);
  int32_t* rows = ARRAY(int32_t, length);
  flimfast_hadamard_plan* plan;
  for (int i = 0; i < count; ++i) source[i] = sample(i);
  SUCCEEDS(flimfast_hadamard_create(length, order, 2, &plan));
  SUCCEEDS(flimfast_hadamard_rows(plan, rows));
  SUCCEEDS(flimfast_hadamard(plan, source, outer, inner, target));
  for (int i = count - 1; i >= 0; i -= 1 + count / 50) {
    const int rank = i / inner % length;
    float sum = 0;
    for (int j = 0; j < length; ++j) {
      sum += hadamard_entry(rows[rank], j) * source[i + (j - rank) * inner];
    }
    CHECK(target[i] == sum);
  }
  SUCCEEDS(flimfast_hadamard_inverse(plan, target, outer, inner, target));
  for (int i = 0; i < count; ++i) CHECK(fabs(target[i] - source[i]) < 1e-4);
  flimfast_hadamard_destroy(plan);
  free(source), free(target), free(rows);
}

static void orders_have_their_rows(void) {
  const int32_t expected[3][4] = {{0, 1, 2, 3}, {0, 8, 12, 4}, {0, 2, 8, 3}};
  for (int order = 0; order < 3; ++order) {
    int32_t rows[16];
    flimfast_hadamard_plan* plan;
    SUCCEEDS(flimfast_hadamard_create(16, order, 1, &plan));
    SUCCEEDS(flimfast_hadamard_rows(plan, rows));
    CHECK(memcmp(rows, expected[order], sizeof expected[order]) == 0);
    flimfast_hadamard_destroy(plan);
  }
}

static void hadamard_takes_bad_input(void) {
  float values[9] = {NAN, 1, 1, 1, 1, 1, 1, 1};
  flimfast_hadamard_plan* plan;
  REFUSED(flimfast_hadamard_create(0, 0, 0, &plan), "power of two");
  REFUSED(flimfast_hadamard_create(INT32_MIN, 0, 0, &plan), "power of two");
  REFUSED(flimfast_hadamard_create(12, 0, 0, &plan), "power of two");
  REFUSED(flimfast_hadamard_create(8, FLIMFAST_ORDER_DIAGONAL, 0, &plan), "square");
  REFUSED(flimfast_hadamard_create(4, 3, 0, &plan), "order");
  REFUSED(flimfast_hadamard_create(4, 0, 0, NULL), "NULL");
  SUCCEEDS(flimfast_hadamard_create(4, 0, 0, &plan));
  SUCCEEDS(flimfast_hadamard(plan, NULL, 0, 1, NULL));
  SUCCEEDS(flimfast_hadamard(plan, NULL, 1, 0, NULL));
  REFUSED(flimfast_hadamard(NULL, values, 1, 1, values), "plan is NULL");
  REFUSED(flimfast_hadamard(plan, NULL, 1, 1, values), "'source' is NULL");
  REFUSED(flimfast_hadamard_inverse(plan, values, 1, 1, NULL), "'target' is NULL");
  REFUSED(flimfast_hadamard(plan, values, 1, -1, values), "negative");
  REFUSED(flimfast_hadamard(plan, values, 0, INT64_MAX, values), "larger");
  REFUSED(flimfast_hadamard(plan, values, 2, 1, values + 1), "overlaps");
  REFUSED(flimfast_hadamard_rows(plan, NULL), "NULL");
  SUCCEEDS(flimfast_hadamard(plan, values, 2, 1, values));
  CHECK(isnan(values[3]) && values[4] == 4);
  flimfast_hadamard_destroy(plan);
  flimfast_hadamard_destroy(NULL);
}

static void convolution_is_the_direct_sum(int curves, int bins) {
  uint8_t* source = ARRAY(uint8_t, curves* bins);
  float* target = ARRAY(float, curves* bins);
  double* irf = ARRAY(double, bins);
  flimfast_convolve_plan* plan;
  for (int i = 0; i < curves * bins; ++i) source[i] = (uint8_t)(sample(i) + 11);
  for (int bin = 0; bin < bins; ++bin) irf[bin] = 1.0 / (1 + bin);
  SUCCEEDS(flimfast_convolve_create(irf, bins, 2, &plan));
  SUCCEEDS(flimfast_convolve(plan, source, FLIMFAST_UINT8, curves, target));
  for (int i = curves * bins - 1; i >= 0; i -= 1 + curves * bins / 50) {
    double sum = 0;
    for (int j = 0; j < bins; ++j) sum += irf[j] * source[i - i % bins + (i - j + bins) % bins];
    CHECK(fabs(target[i] - sum) < 1e-3);
  }
  flimfast_convolve_destroy(plan);
  free(source), free(target), free(irf);
}

static void convolution_takes_bad_input(void) {
  const double irf[] = {0, 1, NAN};
  float values[5] = {NAN, 1, 2, 3};
  flimfast_convolve_plan* plan;
  REFUSED(flimfast_convolve_create(NULL, 2, 0, &plan), "'irf' is NULL");
  REFUSED(flimfast_convolve_create(irf, 0, 0, &plan), "bins");
  REFUSED(flimfast_convolve_create(irf, INT32_MAX, 0, &plan), "bins");
  REFUSED(flimfast_convolve_create(irf, 3, 0, &plan), "NaN");
  REFUSED(flimfast_convolve_create(irf, 2, -1, &plan), "threads");
  SUCCEEDS(flimfast_convolve_create(irf, 2, 0, &plan));
  SUCCEEDS(flimfast_convolve(plan, NULL, FLIMFAST_FLOAT32, 0, NULL));
  REFUSED(flimfast_convolve(NULL, values, FLIMFAST_FLOAT32, 1, values), "plan is NULL");
  REFUSED(flimfast_convolve(plan, NULL, FLIMFAST_FLOAT32, 1, values), "'source' is NULL");
  REFUSED(flimfast_convolve(plan, values, FLIMFAST_FLOAT32, 1, NULL), "'target' is NULL");
  REFUSED(flimfast_convolve(plan, values, FLIMFAST_UINT8, 2, values), "overlaps");
  SUCCEEDS(flimfast_convolve(plan, values, FLIMFAST_FLOAT32, 2, values));
  CHECK(isnan(values[1]) && fabs(values[2] - 3) < 1e-6 && fabs(values[3] - 2) < 1e-6);
  flimfast_convolve_destroy(plan);
  flimfast_convolve_destroy(NULL);
}

int main(void) {
  for (int length = 1; length <= 16384; length *= 2) {
    for (int inner = 1; inner < 40; inner += 18) {
      hadamard_is_the_matrix(3, length, inner, FLIMFAST_ORDER_NATURAL);
      hadamard_is_the_matrix(2, length, inner, FLIMFAST_ORDER_SEQUENCY);
    }
  }
  hadamard_is_the_matrix(1, 1024, 70, FLIMFAST_ORDER_DIAGONAL);
  orders_have_their_rows();
  hadamard_takes_bad_input();
  for (int bins = 1; bins <= 70; ++bins) convolution_is_the_direct_sum(1 + bins % 19, bins);
  convolution_is_the_direct_sum(1500, 256);
  convolution_takes_bad_input();
  return 0;
}
