// The arguments of the kernel that reads lifetimes off a scene's images. See readout.h.
#ifndef FLIMFAST_KERNELS_READOUT_ARGS_H_
#define FLIMFAST_KERNELS_READOUT_ARGS_H_

#include "common.h"

namespace flimfast {

struct ReadoutArgs {
  const float* images = nullptr;  // (scenes, channels, size^2), with equal and independent noise
  // (scenes, 2, channels): the mixes of channels that give a pixel's fluorescence photons, and
  // those photons times their lifetime.
  const float* mixes = nullptr;
  const float* noise = nullptr;   // (scenes): the deviation of one pixel of one channel
  const float* ratios = nullptr;  // (scenes, knots), rising: the ratio that each knot reads
  const float* knots = nullptr;   // (knots), two or more: lifetimes in ns, rising
  float* lifetimes = nullptr;     // (scenes, size^2), NaN where there is no signal
  float* errors = nullptr;        // (scenes, size^2)
  float* workspace = nullptr;     // CUDA: one for each block, or null for shared memory
  Index scenes = 0;
  int size = 0;
  int channels = 0;
  int knot_count = 0;
  int passes = 0;        // of smoothing, each reaching twice as far
  int reach = 1;         // of the first pass, in pixels
  float threshold = 0;   // the least signal, in units of its noise
  float edge_share = 0;  // the least signal, as a share of the brightest neighbour's
};

// A scene's workspace in floats: four planes between two margins.
#define FF_READOUT_MARGIN(args) (((args).reach << (args).passes) * ((args).size + 1))
#define FF_READOUT_WORKSPACE(args) (4 * (args).size * (args).size + 2 * FF_READOUT_MARGIN(args))

}  // namespace flimfast

#endif  // FLIMFAST_KERNELS_READOUT_ARGS_H_
