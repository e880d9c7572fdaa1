// A row group is the blocks that share a row. Each of them is one of its MEMBERS. In all_gather(), the threads that
// hold a state write it to `scratch`, where all the group's threads can then read it. This is the group of a single
// block.
#pragma once
#include "core/memory.h"

namespace ck {

struct BlockGroup {
  static constexpr int MEMBERS = 1;

  static CK_DEVICE void start() {}

  template <class States>
  static CK_DEVICE void all_gather(States* scratch, bool holds, const States& states) {
    if (holds) store_shared(scratch, states);
    sync_block();
  }
};

}  // namespace ck
