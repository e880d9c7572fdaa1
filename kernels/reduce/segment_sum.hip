// Sums each label's rows from the tree of reduce/segments.h, and runs the epilogue. No thread waits for another.
#include "reduce/segments.h"

namespace ck {

// At each level, this adds the nodes at the range's two ends that fill no node of the level above.
CK_DEVICE Sums sum_of_rows(const Params& params, u32 begin, u32 end, Index vector) {
  Sums sums = {};
  CK_NO_UNROLL
  for (u32 level = 0; begin < end; ++level) {
    const u32 head_end = min((begin + FAN_IN - 1) / FAN_IN * FAN_IN, end);
    const u32 tail_begin = max(end / FAN_IN * FAN_IN, head_end);
    sums = plus(sums, sum_of_nodes(params, level, begin, head_end, vector));
    sums = plus(sums, sum_of_nodes(params, level, tail_begin, end, vector));
    begin = head_end / FAN_IN, end = tail_begin / FAN_IN;
  }
  return sums;
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  visit_own_item(params, [&](u32 label, Index vector) {
    const u32 begin = params.start(label), end = params.start(label + 1);
    CK_NO_UNROLL
    for (; vector < Index(params.vectors); vector += params.items.lengths[0].value) {
      const Sums sums = sum_of_rows(params, begin, end, vector);
      Outputs::put(params.outputs, appended(params.columns.locate(vector), Index(label)), sums, 1);
    }
  });
}

}  // namespace ck
