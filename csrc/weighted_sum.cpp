#include "csrc/weighted_sum.h"

namespace flimfast {

FF_DECLARE_FOR_TARGETS(void weigh(const WeightedSumArgs&, Index begin, Index end))

void weighted_sum(const WeightedSumArgs& args, const Cpu& cpu) {
  const auto weigh = FF_FOR_TARGET(cpu, weigh);
  const Index grain =
      kWeighedRows * (1 + (1 << 18) / (Index(args.bins + 16) * (args.sums / 3 + 1)));
  parallel_for(cpu, args.rows, grain, 0,
               [&](Index begin, Index end, void*) { weigh(args, begin, end); });
}

}  // namespace flimfast
