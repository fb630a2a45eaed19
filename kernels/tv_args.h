// The arguments of the total-variation solver. The problem is stated in tv.h.
#ifndef FLIMFAST_KERNELS_TV_ARGS_H_
#define FLIMFAST_KERNELS_TV_ARGS_H_

#include "common.h"

namespace flimfast {

constexpr int kTvMostChannels = 8;
constexpr int kTvLargestSize = 256;

struct TvArgs {
  // (scenes, channels, size^2): H image / size, in natural order. Where the precision is zero,
  // the value is ignored.
  const float* spectra = nullptr;
  const float* precision = nullptr;  // (size^2): 1 for a pattern shown once, 0 for one left out
  const float* noise = nullptr;      // (scenes): the deviation of an entry of precision 1
  float* images = nullptr;           // (scenes, channels, size^2); NaN for a scene that holds one
  int* iterations = nullptr;         // (scenes), or null
  float* workspace = nullptr;        // CUDA: one for each block, or null for shared memory
  Index scenes = 0;
  int size = 0;
  int channels = 1;
  int most_iterations = 400;
  int nonnegative = 1;       // holds channel 0, the intensity, at zero or above
  int adaptive = 1;          // regularises dark regions more than bright ones
  float weight = 1;          // of the total variation, in units of the noise
  float coupling = 0.35f;    // the scale of the further channels beside channel 0
  float tolerance = 0.002f;  // the last step, as a share of the first image's RMS gradient
};

// A scene's workspace in floats: four planes for each channel and two more, each with room for a
// gap, between two margins.
#define FF_TV_MARGIN(args) ((args).size + 16)
#define FF_TV_WORKSPACE(args) \
  ((4 * (args).channels + 2) * ((args).size * (args).size + 16) + 2 * FF_TV_MARGIN(args))

}  // namespace flimfast

#endif  // FLIMFAST_KERNELS_TV_ARGS_H_
