#include "csrc/hadamard.h"

#include <algorithm>
#include <numeric>

#include "csrc/c/boundary.h"

using namespace flimfast;
using namespace flimfast::c;

struct flimfast_hadamard_plan {
  Index length;
  std::vector<int> rows;  // Empty in natural order.
  Cpu cpu;
};

namespace {

flimfast_status transform(const flimfast_hadamard_plan* plan, const float* source, Index outer,
                          Index inner, float* target, bool inverse) {
  return guarded([&] {
    const Index length = checked(plan).length;
    const Buffer from("source", source, {outer, length, inner});
    const Buffer to("target", target, {outer, length, inner});
    to.needed().require_same_or_apart(from.needed());
    const int* rows = plan->rows.empty() ? nullptr : plan->rows.data();
    const float scale = inverse ? 1.0f / length : 1.0f;
    hadamard({source, target, rows, outer, length, inner, 0, scale, inverse}, plan->cpu);
  });
}

}  // namespace

flimfast_status flimfast_hadamard_create(int32_t length, int32_t order, int32_t threads,
                                         flimfast_hadamard_plan** plan) {
  return create(plan, [&] {
    require(length > 0 && !(length & (length - 1)), "'length' must be a power of two.");
    require(order >= FLIMFAST_ORDER_NATURAL && order <= FLIMFAST_ORDER_DIAGONAL,
            "'order' must be one of the FLIMFAST_ORDER values.");
    require(order != FLIMFAST_ORDER_DIAGONAL || length & 0x55555555,
            "The diagonal order needs a 'length' that is a square.");
    flimfast_hadamard_plan made{length, {}, cpu_with(threads)};
    if (order != FLIMFAST_ORDER_NATURAL) made.rows = hadamard_rows(length, HadamardOrder(order));
    return made;
  });
}

flimfast_status flimfast_hadamard(const flimfast_hadamard_plan* plan, const float* source,
                                  int64_t outer, int64_t inner, float* target) {
  return transform(plan, source, outer, inner, target, false);
}

flimfast_status flimfast_hadamard_inverse(const flimfast_hadamard_plan* plan, const float* source,
                                          int64_t outer, int64_t inner, float* target) {
  return transform(plan, source, outer, inner, target, true);
}

flimfast_status flimfast_hadamard_rows(const flimfast_hadamard_plan* plan, int32_t* rows) {
  return guarded([&] {
    Buffer("rows", rows, {checked(plan).length}).needed();
    if (plan->rows.empty()) std::iota(rows, rows + plan->length, 0);
    std::copy(plan->rows.begin(), plan->rows.end(), rows);
  });
}

void flimfast_hadamard_destroy(flimfast_hadamard_plan* plan) { delete plan; }
