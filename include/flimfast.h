/* flimfast: lifetime fits, Hadamard transforms, convolution and single-pixel images, from C.
 *
 * A plan is created once, copies what it is given, and never changes. Any number of threads may
 * use it at once. All buffers are the caller's: contiguous, in row-major order, and aligned for
 * their type. A call with no items succeeds and touches no buffer. Times are in ns.
 *
 * `threads` is the most threads that one call uses, and 0 is one for each core. They start and end
 * within the call. Results do not depend on their number. */
#ifndef FLIMFAST_H_
#define FLIMFAST_H_

#include <stdint.h>

#if defined(_WIN32) && defined(FLIMFAST_EXPORTS)
#define FLIMFAST_API __declspec(dllexport)
#elif defined(_WIN32)
#define FLIMFAST_API __declspec(dllimport)
#elif defined(__GNUC__)
#define FLIMFAST_API __attribute__((visibility("default")))
#else
#define FLIMFAST_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Versions and errors ---- */

typedef int32_t flimfast_status;
enum {
  FLIMFAST_OK = 0,
  FLIMFAST_INVALID_ARGUMENT = 1, /* No output was written. */
  FLIMFAST_OUT_OF_MEMORY = 2,
  FLIMFAST_INTERNAL_ERROR = 3
};

/* The release, as "major.minor.patch". */
FLIMFAST_API const char* flimfast_version(void);

/* What a status means in general. */
FLIMFAST_API const char* flimfast_status_message(flimfast_status status);

/* The cause of this thread's latest failure, or "". It is valid until the thread's next one. */
FLIMFAST_API const char* flimfast_last_error(void);

/* How counts are stored. */
typedef int32_t flimfast_dtype;
enum {
  FLIMFAST_UINT8 = 0,
  FLIMFAST_UINT16 = 1,
  FLIMFAST_UINT32 = 2,
  FLIMFAST_FLOAT32 = 3,
  FLIMFAST_FLOAT64 = 4,
  FLIMFAST_INT32 = 5,
  FLIMFAST_INT64 = 6
};

/* ---- Lifetime fits ---- */

#define FLIMFAST_MAX_COMPONENTS 4

enum {
  FLIMFAST_POISSON = 0, /* Maximum likelihood. */
  FLIMFAST_NEYMAN = 1   /* Least squares weighted by 1 / max(count, 1). It biases dim pixels. */
};

/* How a pixel's fit ended. From NOT_CONVERGED on, its lifetimes are NaN. */
enum {
  FLIMFAST_PIXEL_OK = 0,
  FLIMFAST_PIXEL_AT_BOUND = 1,
  FLIMFAST_PIXEL_NOT_CONVERGED = 2,
  FLIMFAST_PIXEL_TOO_FEW_PHOTONS = 3,
  FLIMFAST_PIXEL_NO_DECAY = 4,
  FLIMFAST_PIXEL_SATURATED = 5,
  FLIMFAST_PIXEL_NOT_FINITE = 6,
  FLIMFAST_PIXEL_NEGATIVE = 7
};

/* Fill it with flimfast_fit_defaults, then change what you need. It has no padding. */
typedef struct flimfast_fit_settings {
  double period;      /* Between laser pulses. 0, the default: no earlier pulses are modelled. */
  double shift;       /* How much later the data are than the IRF. Default 0. */
  double min_photons; /* A dimmer pixel gets no lifetime. Default 10. */
  double background_lower; /* In counts a bin. Equal bounds fix it. Default: minus infinity. */
  double background_upper; /* Default: infinity. */
  /* For each component. Equal bounds fix a lifetime. 0, the default, chooses the value. */
  double lifetime_start[FLIMFAST_MAX_COMPONENTS];
  double lifetime_lower[FLIMFAST_MAX_COMPONENTS];
  double lifetime_upper[FLIMFAST_MAX_COMPONENTS];
  int32_t components; /* 1, the default, to 4. */
  int32_t estimator;  /* Default FLIMFAST_POISSON. */
  int32_t first_bin;  /* The bins from first_bin up to, but without, end_bin are fitted. */
  int32_t end_bin;    /* 0, the default: to the last bin. */
  int32_t tail;       /* Nonzero: the decay starts at first_bin, and no IRF is needed. */
  int32_t threads;    /* Default 0. */
} flimfast_fit_settings;

typedef struct flimfast_fit_plan flimfast_fit_plan;

FLIMFAST_API flimfast_status flimfast_fit_defaults(flimfast_fit_settings* settings);

/* `irf` has `bins` values at any scale, without background. NULL settings are the defaults.
 * On failure, this and the other create functions set *plan to NULL. */
FLIMFAST_API flimfast_status flimfast_fit_create(const double* irf, int32_t bins, double bin_width,
                                                 const flimfast_fit_settings* settings,
                                                 flimfast_fit_plan** plan);

/* Fits background + exponentials, convolved with the IRF, to each row of counts (pixels, bins).
 * An output that is NULL is skipped. The first three are (pixels, components), shortest lifetime
 * first. The others are (pixels). Fractions and the mean lifetime are by amplitude, the intensity
 * is in photons, the background in counts a bin, and chi2 is reduced. */
FLIMFAST_API flimfast_status flimfast_fit(const flimfast_fit_plan* plan, const void* counts,
                                          flimfast_dtype dtype, int64_t pixels, float* lifetimes,
                                          float* lifetime_errors, float* fractions,
                                          float* mean_lifetime, float* intensity, float* background,
                                          float* chi2, uint8_t* pixel_status);

/* This and the other destroy functions accept NULL. No call may still be using the plan. */
FLIMFAST_API void flimfast_fit_destroy(flimfast_fit_plan* plan);

/* ---- Walsh-Hadamard transforms ---- */

enum {
  FLIMFAST_ORDER_NATURAL = 0,
  FLIMFAST_ORDER_SEQUENCY = 1, /* By the number of sign changes. */
  FLIMFAST_ORDER_DIAGONAL = 2  /* Square patterns, by sign changes down plus across. */
};

typedef struct flimfast_hadamard_plan flimfast_hadamard_plan;

/* `length` is a power of two up to 2^30, and for the diagonal order a square. */
FLIMFAST_API flimfast_status flimfast_hadamard_create(int32_t length, int32_t order,
                                                      int32_t threads,
                                                      flimfast_hadamard_plan** plan);

/* target = H source, unscaled, along the middle axis of (outer, length, inner).
 * `target` may be `source`. */
FLIMFAST_API flimfast_status flimfast_hadamard(const flimfast_hadamard_plan* plan,
                                               const float* source, int64_t outer, int64_t inner,
                                               float* target);

/* target = transpose(H) source / length, which undoes flimfast_hadamard. */
FLIMFAST_API flimfast_status flimfast_hadamard_inverse(const flimfast_hadamard_plan* plan,
                                                       const float* source, int64_t outer,
                                                       int64_t inner, float* target);

/* Writes the natural row at each of the plan's `length` ranks. */
FLIMFAST_API flimfast_status flimfast_hadamard_rows(const flimfast_hadamard_plan* plan,
                                                    int32_t* rows);

FLIMFAST_API void flimfast_hadamard_destroy(flimfast_hadamard_plan* plan);

/* ---- Convolution ---- */

typedef struct flimfast_convolve_plan flimfast_convolve_plan;

/* `bins` is 1 to 2^20. The IRF is used as given, without scaling. */
FLIMFAST_API flimfast_status flimfast_convolve_create(const double* irf, int32_t bins,
                                                      int32_t threads,
                                                      flimfast_convolve_plan** plan);

/* target[c, i] = sum over j of irf[j] source[c, (i - j) mod bins], for (curves, bins) arrays.
 * `target` may be a float32 `source`. */
FLIMFAST_API flimfast_status flimfast_convolve(const flimfast_convolve_plan* plan,
                                               const void* source, flimfast_dtype dtype,
                                               int64_t curves, float* target);

FLIMFAST_API void flimfast_convolve_destroy(flimfast_convolve_plan* plan);

/* ---- Single-pixel images under total variation ---- */

/* Fill it with flimfast_tv_defaults, then change what you need. It has no padding. */
typedef struct flimfast_tv_settings {
  double weight;    /* Of the total variation, in units of the noise. */
  double coupling;  /* The scale of the further channels beside the first. */
  double tolerance; /* It stops at a step this small, as a share of the image's RMS gradient. */
  int32_t channels; /* 1, the default, to 8 images that share their edges. */
  int32_t most_iterations;
  int32_t nonnegative; /* Nonzero, the default: the first channel is held at zero or above. */
  int32_t adaptive;    /* Nonzero, the default: dark regions are smoothed more than bright ones. */
  int32_t threads;     /* Default 0. */
  int32_t reserved;    /* Zero. */
} flimfast_tv_settings;

typedef struct flimfast_tv_plan flimfast_tv_plan;

FLIMFAST_API flimfast_status flimfast_tv_defaults(flimfast_tv_settings* settings);

/* Images are size x size, a power of two up to 256. `rows` gives, for each of `patterns` in the
 * order shown, its natural row of H(size^2), from 0. Repeats are averaged. */
FLIMFAST_API flimfast_status flimfast_tv_create(int32_t size, const int32_t* rows, int32_t patterns,
                                                const flimfast_tv_settings* settings,
                                                flimfast_tv_plan** plan);

/* Makes images (scenes, channels, size, size) from differences (scenes, channels, patterns): what
 * each pattern gave, less what its complement gave. Only the first `measured` patterns of each
 * channel are read. noise (scenes) is the standard deviation of one difference: for photon counts,
 * the square root of the pair's sum. A scene with NaN gives NaN. iterations (scenes) may be NULL.
 */
FLIMFAST_API flimfast_status flimfast_tv(const flimfast_tv_plan* plan, const float* differences,
                                         const float* noise, int64_t scenes, int32_t measured,
                                         float* images, int32_t* iterations);

FLIMFAST_API void flimfast_tv_destroy(flimfast_tv_plan* plan);

#ifdef __cplusplus
}
#endif

#endif /* FLIMFAST_H_ */
