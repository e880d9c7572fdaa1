// Makes one level of a segmented sum's tree (reduce/segments.h). No thread waits for another.
#include "reduce/segments.h"

namespace ck {

CK_DEVICE void run(const Params& params) {
  const u32 level = params.level;
  u32 span = 1;  // the rows below one node
  for (u32 i = 0; i < level; ++i) span *= FAN_IN;
  grid_dependency_wait();
  visit_own_item(params, [&](u32 node, Index vector) {
    if (params.label(node * span) != params.label(node * span + span - 1)) return;
    const Sums sums = sum_of_nodes(params, level - 1, node * FAN_IN, node * FAN_IN + FAN_IN, vector);
    store_global(params.node(level, node, vector), sums);
  });
}

}  // namespace ck
