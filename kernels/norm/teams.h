// Who shares a row. A team has hand_out(), by which the threads that hold their blocks' states leave them in `board`,
// one for each MEMBERS, for all the team's threads to see.
#pragma once
#include "core/memory.h"

namespace ck {

struct OneBlock {
  static constexpr int MEMBERS = 1;

  static CK_DEVICE void start() {}

  template <class States>
  static CK_DEVICE void hand_out(States* board, bool holds, const States& states) {
    if (holds) store_shared(board, states);
    sync_block();
  }
};

}  // namespace ck
