// Who shares a row. A team has all_gather(), by which the threads that hold their blocks' states leave them in
// `scratch`, one for each MEMBERS, for all the team's threads to see.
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
