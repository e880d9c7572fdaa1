// Finds where each label starts among sorted labels. A thread searches for one label. No thread waits for another.
//
// Python supplies THREADS.
#include "core/memory.h"

namespace ck {

struct Params {
  const i32* labels;
  i64 row_count, start_count;
  u32* starts;
};

// Returns the number of rows whose labels are less than this one.
CK_DEVICE u32 rows_before(const Params& params, i32 label) {
  u32 least = 0, most = params.row_count;
  CK_NO_UNROLL
  while (least < most) {
    const u32 middle = (least + most) / 2;
    if (load_global<i32>(params.labels + middle) < label) {
      least = middle + 1;
    } else {
      most = middle;
    }
  }
  return least;
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  const u32 label = u32(block_index()) * THREADS + thread_index();
  if (label < u32(params.start_count)) store_global(params.starts + label, rows_before(params, label));
}

}  // namespace ck
