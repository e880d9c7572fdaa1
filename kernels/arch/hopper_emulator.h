// The instructions of arch/hopper.h, emulated on the CPU. arch/hopper_ptx.h describes them.
//
// TMA and wgmma take effect as soon as they are issued. So the emulator finds wrong addresses, wrong counts and
// deadlocks, but not a missing fence, nor a result that is used before it has been waited for.
#pragma once

#define CK_CLUSTER(blocks)

namespace ck {

inline u32 shared_address(const void* pointer) { return static_cast<const char*>(pointer) - ck_emulator_thread.shared; }

template <class T>
T* in_block(int rank, T* own) {
  return static_cast<T*>(ck_emulator_map_to_block(rank, own));
}

// The hardware's swizzle of lines of 128, 64 or 32 bytes: an address's bits from 7 up permute its 16-byte chunks.
inline char* swizzled(u32 address, u32 line_bytes) {
  return ck_emulator_thread.shared + (address ^ (address >> 7) % (line_bytes / 16) << 4);
}

inline void cluster_arrive() { ck_emulator_arrive_cluster(); }
inline void cluster_wait() { ck_emulator_wait_for_arrivals(); }
inline void order_barrier_arrive(int id) { ck_emulator_arrive_named(id, 2 * WARPGROUP_THREADS); }
inline void order_barrier_wait(int id) { order_barrier_arrive(id), ck_emulator_wait_for_arrivals(); }
inline bool elect_one() { return lane_index() == 0; }

inline void fence_proxy_async() {}
inline void fence_barrier_init() {}
template <int REGISTERS>
void shrink_registers() {}
template <int REGISTERS>
void grow_registers() {}
template <int PENDING>
void tma_store_wait() {}

class Mbarrier {
 public:
  void init(int count) { bytes = 0, pending = arrivals = count, parity = 0; }
  void arrive() { count(1, 0); }
  void arrive_expect_tx(int expected) { count(1, expected); }
  void arrive_remote(int block) { in_block(block, this)->arrive(); }
  void complete_tx(int landed) { count(0, -landed); }
  bool test_wait(u32 phase) const { return parity != phase % 2; }

  template <class T>
  void send(int block, T* to, const T& value) {
    *in_block(block, to) = value;
    in_block(block, this)->complete_tx(sizeof value);
  }

  void wait(u32 phase) {
    const auto has_ended = [&] { return test_wait(phase); };
    const auto call = [](const void* test) { return (*static_cast<decltype(has_ended)*>(test))(); };
    ck_emulator_wait_until(call, &has_ended, "an mbarrier");
  }

 private:
  void count(int arrived, int expected) {
    if (pending > arrivals) ck_emulator_fail("an mbarrier that is not initialised");
    if (pending < arrived) ck_emulator_fail("more arrivals than an mbarrier's phase expects");
    pending -= arrived, bytes += expected;
    if (pending == 0 && bytes == 0) pending = arrivals, parity ^= 1;
  }

  alignas(8) i32 bytes;
  u16 pending, arrivals : 15, parity : 1;
};

// ckcupy/runtime/emulator.py encodes these fields.
class alignas(64) TensorMap {
 public:
  void prefetch() const {}

  template <class Blocks = Multicast<1, 1, 1>>
  void load(char* to, BoxCorner at, Mbarrier& full) const {
    for (int line = 0; line < box_lines; ++line) load_line(to, line, {at.inner, at.outer + line, at.batch_coord});
    if (Blocks::COUNT == 1) return full.complete_tx(box_bytes());
    for (int rank = 0; Blocks::mask() >> rank; ++rank) {
      if (!(Blocks::mask() >> rank & 1)) continue;
      __builtin_memmove(in_block(rank, to), to, box_bytes());
      in_block(rank, &full)->complete_tx(box_bytes());
    }
  }

  // A pixel that steps past the bounding box's upper corner returns to the lower corner, and carries into the next
  // axis.
  template <int RANK>
  void load_pixels(char* to, BoxPixel first, TapOffsets tap, Mbarrier& full) const {
    Coordinates at = {first.channel, first.at[0], first.at[1], first.at[2], first.at[3]};
    for (int line = 0; line < box_lines; ++line) {
      load_line(to, line, {at[0], at[1] + tap[0], at[2] + tap[1], at[3] + tap[2], at[4]});
      int axis = 1;
      for (; axis < rank - 1 && (at[axis] += steps[axis - 1]) >= lengths[axis] + upper[axis - 1]; ++axis) {
        at[axis] = lower[axis - 1];
      }
      at[axis] += axis == rank - 1;
    }
    full.complete_tx(box_bytes());
  }

  // As the hardware does, this stores the whole of a 16-byte chunk in which a row ends.
  void store(const char* from, BoxCorner at) const {
    for (int line = 0; line < box_lines; ++line) {
      const Span row = inside({at.inner, at.outer + line, at.batch_coord});
      for (int byte = 0; byte < row.bytes; byte += 16) {
        check_global(row.data + byte, 16, 16);
        __builtin_memcpy(row.data + byte, chunk_of(from, line, byte), 16);
      }
    }
  }

 private:
  using Coordinates = Array<int, 5>;

  struct Span {
    char* data;
    int bytes;
  };

  int line_bytes() const { return box_length * itemsize; }
  int box_bytes() const { return box_lines * line_bytes(); }

  char* chunk_of(const char* box, int line, int byte) const {
    if (shared_address(box) % 128) ck_emulator_fail("a TMA box that is not aligned to 128 bytes in shared memory");
    return swizzled(shared_address(box) + line * line_bytes() + byte, line_bytes());
  }

  // Returns the part of a line that lies inside the tensor.
  Span inside(Coordinates at) const {
    char* first = data + i64(at[0]) * itemsize;
    for (int axis = 0; axis < rank; ++axis) {
      if (at[axis] < 0 || at[axis] >= lengths[axis]) return {};
      if (axis > 0) first += at[axis] * strides[axis - 1];
    }
    return {first, min(box_length, lengths[0] - at[0]) * itemsize};
  }

  void load_line(char* box, int line, Coordinates at) const {
    const Span row = inside(at);
    if (row.bytes) check_global(row.data, row.bytes, 16);
    for (int byte = 0; byte < line_bytes(); byte += 16) {
      char* const chunk = chunk_of(box, line, byte);
      __builtin_memset(chunk, 0, 16);
      if (byte < row.bytes) __builtin_memcpy(chunk, row.data + byte, min(row.bytes - byte, 16));
    }
  }

  char* data;
  i64 strides[4];
  int lengths[5], itemsize, rank, box_length, box_lines;
  int lower[3], upper[3], steps[3];  // of im2col's bounding box
};

inline void stmatrix(char* row, const Bits<16>& registers) {
  auto& matrices = wave_scratch<u32[4][LANES]>();
  for (int i = 0; i < 4; ++i) matrices[i][lane_index()] = registers.words[i];
  sync_wave();
  __builtin_memcpy(row, &matrices[lane_index() / 8][lane_index() % 8 * 4], 16);
}

inline void wgmma_fence() { sync_wave(); }
inline void wgmma_commit() {}
template <int PENDING>
void wgmma_wait() {
  sync_wave();
}
template <class Acc>
void fence_operand(Acc&) {}

template <class Mma>
using WgmmaRow = Array<typename Mma::Acc, Mma::K>;

// Reads one row of an operand through its matrix descriptor, whose offsets count 16 bytes.
template <class Mma, class Layout, bool K_MAJOR>
void read_row(WgmmaRow<Mma>& values, u64 descriptor, u32 row) {
  using Element = typename Layout::Element;
  const auto field = [&](int bit) { return u32(descriptor >> bit & 0x3FFF) * 16; };
  const u32 line_bytes = 256 >> (descriptor >> 62), line_length = line_bytes / sizeof(Element);
  for (u32 k = 0; k < Mma::K; ++k) {
    const u32 line = K_MAJOR ? row : k, along = K_MAJOR ? k : row;
    const u32 offset = along / line_length * field(16) + line / 8 * field(32) + line % 8 * line_bytes +
                       along % line_length * sizeof(Element);
    values[k] = convert<typename Mma::Acc>(*reinterpret_cast<Element*>(swizzled(field(0) + offset, line_bytes)));
  }
}

// The lanes of each wave assemble its 16 rows of A and the whole of B, and then each adds to its own accumulators.
template <class Mma, bool A_K_MAJOR, bool B_K_MAJOR, class A>
void emulate_wgmma(typename Mma::Accumulators& acc, const A& a, u64 b, bool accumulate) {
  constexpr int WAVE_ROWS = Mma::M / WARPGROUP_WAVES;
  struct Operands {
    WgmmaRow<Mma> a[WAVE_ROWS], b[Mma::N];
  };
  Operands& whole = wave_scratch<Operands>();
  const u32 thread = thread_index() % Mma::THREADS, lane = lane_index();
  if constexpr (SAME<A, u64>) {
    if (lane < WAVE_ROWS)
      read_row<Mma, typename Mma::A, A_K_MAJOR>(whole.a[lane], a, thread / LANES * WAVE_ROWS + lane);
  } else {
    const auto held = convert_all<typename Mma::Acc>(bit_cast<Array<typename Mma::A::Element, Mma::A::COUNT>>(a));
    for (int i = 0; i < Mma::A::COUNT; ++i) whole.a[Mma::A::row(thread, i) % WAVE_ROWS][Mma::A::k(thread, i)] = held[i];
  }
  for (u32 row = lane; row < Mma::N; row += LANES) read_row<Mma, typename Mma::B, B_K_MAJOR>(whole.b[row], b, row);
  sync_wave();
  for (int i = 0; i < Mma::ACC_COUNT; ++i) {
    const auto &row = whole.a[Mma::acc_row(thread, i) % WAVE_ROWS], &column = whole.b[Mma::acc_column(thread, i)];
    typename Mma::Acc total = accumulate ? acc[i] : 0;
    for (int k = 0; k < Mma::K; ++k) total += row[k] * column[k];
    acc[i] = total;
  }
}

}  // namespace ck
