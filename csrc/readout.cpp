#include "csrc/readout.h"

#include <algorithm>

namespace flimfast {

FF_DECLARE_FOR_TARGETS(void readout_range(const ReadoutArgs&, Index, Index, void*))

void run_readout(const ReadoutArgs& args, const Cpu& cpu) {
  const Index grain = std::max(1, 8192 / (args.size * args.size));
  parallel_for(cpu, args.scenes, grain, FF_READOUT_WORKSPACE(args) * sizeof(float),
               [&](Index begin, Index end, void* workspace) {
                 FF_FOR_TARGET(cpu, readout_range)(args, begin, end, workspace);
               });
}

}  // namespace flimfast
