// Histograms photon events. It is bound by memory, so it has no version for each instruction set.
#pragma once

#include "kernels/common.h"

namespace flimfast {

struct PhotonArgs {
  const void* pixels;       // (events), of an integer Dtype
  const void* micro_times;  // (events), in bins, of an integer Dtype
  void* counts;             // (pixel_count, bins), kUint32 or kFloat64
  Index events;
  Index pixel_count;
  Index bins;
  int pixel_dtype;
  int micro_time_dtype;
  int counts_dtype;
  int change;  // 1 adds the events, and -1 takes them out again.
};

// Returns how many events lie outside the histogram. Those are skipped.
Index count_photons(const PhotonArgs& args);

}  // namespace flimfast
