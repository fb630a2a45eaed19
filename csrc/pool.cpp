#include "csrc/pool.h"

#include <algorithm>

namespace flimfast {

FF_DECLARE_FOR_TARGETS(void pool_rows(const PoolArgs&, Index begin, Index end, void* workspace))

namespace {

constexpr Index kGrain = 1 << 20;       // Counts that are worth a thread.
constexpr Index kSpareCells = 1 << 21;  // Totals that the parts may hold together.

// The parts follow from the shape alone, so that threads do not change how floats are rounded.
void pool_in_parts(const PoolArgs& args, Index begin, Index end, const Cpu& cpu) {
  const auto pool_rows = FF_FOR_TARGET(cpu, pool_rows);
  const Index rows = end - begin, cells = Index(args.regions) * args.bins;
  const Index parts = std::max<Index>(1, std::min({rows * args.bins / std::max(kGrain, 16 * cells),
                                                   kSpareCells / cells, Index(128)}));
  std::vector<double> spare((parts - 1) * cells);
  parallel_for(cpu, parts, 1, cells * sizeof(double), [&](Index part, Index, void* workspace) {
    PoolArgs own = args;
    if (part > 0) own.totals = spare.data() + (part - 1) * cells;
    pool_rows(own, begin + rows * part / parts, begin + rows * (part + 1) / parts, workspace);
  });
  for (Index part = 0; part < parts - 1; ++part) {
    for (Index cell = 0; cell < cells; ++cell) args.totals[cell] += spare[part * cells + cell];
  }
}

}  // namespace

void pool(const PoolArgs& args, const Cpu& cpu) {
  if (args.rows == 0 || args.bins == 0) return;
  if (args.labels) return pool_in_parts(args, 0, args.rows, cpu);

  const Index first_group = args.first_row / args.group_rows;
  const Index groups = (args.first_row + args.rows - 1) / args.group_rows - first_group + 1;
  const auto for_groups = [&](Index first, Index last, const auto& work) {
    for (Index group = first_group + first; group < first_group + last; ++group) {
      PoolArgs own = args;
      own.regions = 1;
      own.totals += group * args.bins;
      const Index begin = group * args.group_rows - args.first_row;
      work(own, std::max<Index>(begin, 0), std::min(begin + args.group_rows, args.rows));
    }
  };
  const Index group_counts = args.group_rows * args.bins;
  if (group_counts >= 2 * kGrain) {
    for_groups(0, groups, [&](const PoolArgs& own, Index begin, Index end) {
      pool_in_parts(own, begin, end, cpu);
    });
    return;
  }
  const auto pool_rows = FF_FOR_TARGET(cpu, pool_rows);
  parallel_for(cpu, groups, kGrain / group_counts, args.bins * sizeof(double),
               [&](Index first, Index last, void* workspace) {
                 for_groups(first, last, [&](const PoolArgs& own, Index begin, Index end) {
                   pool_rows(own, begin, end, workspace);
                 });
               });
}

}  // namespace flimfast
