// The steps by which a fused formula reads an array at positions that it has computed.
#pragma once
#include "core/convert.h"
#include "core/memory.h"

namespace ck {

// An index that is out of range wraps around, as in CuPy.
CK_DEVICE i64 wrap_index(i64 index, i64 length) {
  const i64 from_start = index < 0 ? index + length : index;
  return u64(from_start) < u64(length) ? from_start : math::floored_remainder(index, length);
}

template <class Stored>
CK_DEVICE Stored gather(u64 address, i64 offset) {
  return load_global<Stored>(reinterpret_cast<const Stored*>(address) + offset);
}

}  // namespace ck
