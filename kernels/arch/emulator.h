// Any chip, emulated on the CPU. arch/arch.h describes the interface.
#pragma once
#include "core/types.h"
#include "arch/emulator_calls.h"

namespace ck {

template <Memory, class T>
T load_from(const void* from) {
  const Bits<sizeof(T)> bits = *static_cast<const Bits<sizeof(T)>*>(from);
  return bit_cast<T>(bits);
}

template <Memory, class T>
void store_to(void* to, const T& value) {
  *static_cast<Bits<sizeof(T)>*>(to) = bit_cast<Bits<sizeof(T)>>(value);
}

inline int thread_index() { return ck_emulator_thread.thread; }
inline int block_index() { return ck_emulator_thread.block; }
inline int block_count() { return ck_emulator_thread.blocks; }
inline void sync_block() { ck_emulator_sync_block(); }
inline void sync_wave() { ck_emulator_sync_wave(); }

inline void prefetch(const void* address) { ck_emulator_check_global(address, 1, 1); }
inline void grid_dependency_wait() { ck_emulator_grid_dependency_wait(); }

template <int MMAS, int READS>
void interleave() {}
template <class T>
void keep_in_register(T&) {}
template <class T>
inline void keep_in_accumulators(T&) {}
template <class Params>
const Params& reloaded(const Params& params) {
  return params;
}

template <class T>
void atomic_add(T* to, T value) {
  ck_emulator_check_global(to, sizeof value, sizeof value);
  *to += value;
}

inline u32 atomic_increment_shared(u32* counter) { return (*counter)++; }

template <class Word>
Word atomic_cas(Word* word, Word expected, Word replacement) {
  return __sync_val_compare_and_swap(word, expected, replacement);
}

template <CachePolicy>
Bits<16> load_with(const char* base, u32 offset) {
  ck_emulator_check_global(base + offset, 16, 16);
  return *reinterpret_cast<const Bits<16>*>(base + offset);
}

template <CachePolicy, int BYTES>
void store_with(char* base, u32 offset, const Bits<BYTES>& bits) {
  ck_emulator_check_global(base + offset, BYTES, BYTES);
  *reinterpret_cast<Bits<BYTES>*>(base + offset) = bits;
}

inline void check_global(const void* address, int bytes, int alignment) {
  ck_emulator_check_global(address, bytes, alignment);
}

template <int BYTES>
char* shared_memory() {
  return ck_emulator_thread.shared;
}

constexpr bool HAS_CP_ASYNC = CK_GENERATION >= 80;
inline void cp_async(char* to, const void* from) { ck_emulator_copy_async(to, from); }
inline void cp_async_or_zeros(char* to, const void* from, bool copies) {
  copies ? cp_async(to, from) : void(__builtin_memset(to, 0, WIDEST_ACCESS));
}
inline void cp_async_commit() { ck_emulator_commit_copies(); }

template <int PENDING>
void cp_async_wait() {
  ck_emulator_wait_copies(PENDING);
}

inline bool is_inside(Buffer buffer, u32 offset, u32 bytes) {
  if (offset < buffer.length && offset + bytes > buffer.length) ck_emulator_fail("a load straddles a buffer's end");
  return offset < buffer.length;
}

template <int BYTES>
Bits<BYTES> buffer_load(Buffer from, u32 offset) {
  if (!is_inside(from, offset, BYTES)) return {};
  ck_emulator_check_global(from.base + offset, BYTES, BYTES);
  return *reinterpret_cast<const Bits<BYTES>*>(from.base + offset);
}

inline void buffer_load_to_lds(char* to, Buffer from, u32 offset) {
  cp_async_or_zeros(to + thread_index() % CK_LANES * WIDEST_ACCESS, from.base + offset,
                    is_inside(from, offset, WIDEST_ACCESS));
}

inline void wait_for_loads_to_lds() {
  if (!HAS_CP_ASYNC) cp_async_commit(), cp_async_wait<0>();
}

template <class Scratch>
Scratch& wave_scratch() {
  static_assert(sizeof(Scratch) <= CK_EMULATOR_SCRATCH_BYTES, "too much data for one exchange within a wave");
  return *reinterpret_cast<Scratch*>(ck_emulator_wave_scratch());
}

inline u32 shuffle_xor(u32 word, int mask) {
  const int lane = thread_index() % CK_LANES;
  auto& words = wave_scratch<u32[CK_LANES]>();
  words[lane] = word;
  ck_emulator_sync_wave();
  return words[lane ^ mask];
}

// On NVIDIA's chips this is a shuffle, which hangs unless all lanes take part. So it is one here too.
inline int wave_index() { return shuffle_xor(thread_index() / CK_LANES, 0); }

inline bool in_all_lanes(bool condition) {
  for (int mask = 1; mask < CK_LANES; mask *= 2) condition &= shuffle_xor(condition, mask);
  return condition;
}

template <bool TRANSPOSE>
Bits<16> ldmatrix(const char* row) {
  const int lane = thread_index() % CK_LANES;
  auto& matrices = wave_scratch<u16[4][8][8]>();
  __builtin_memcpy(matrices[lane / 8][lane % 8], row, 16);
  ck_emulator_sync_wave();
  Array<u16, 8> mine;
  for (int i = 0; i < 8; ++i) {
    const int down = lane / 4, across = lane % 4 * 2 + i % 2;
    mine[i] = TRANSPOSE ? matrices[i / 2][across][down] : matrices[i / 2][down][across];
  }
  return bit_cast<Bits<16>>(mine);
}

inline Bits<8> ds_read_transposed(const char* from) {
  const int lane = thread_index() % CK_LANES;
  auto& matrices = wave_scratch<u16[CK_LANES / 16][4][16]>();
  __builtin_memcpy(&matrices[lane / 16][lane % 16 / 4][lane % 4 * 4], from, 8);
  ck_emulator_sync_wave();
  Array<u16, 4> column;
  for (int i = 0; i < 4; ++i) column[i] = matrices[lane / 16][i][lane % 16];
  return bit_cast<Bits<8>>(column);
}

// The lanes assemble A and B from their fragments, by `Mma`'s layouts, and then each adds to its own accumulators.
template <class Mma, class Acc, int A_COUNT, int B_COUNT, int ACC_COUNT>
void emulate_mma(Array<Acc, ACC_COUNT>& acc, const Array<Acc, A_COUNT>& a, const Array<Acc, B_COUNT>& b) {
  using A = typename Mma::A;
  using B = typename Mma::B;
  struct Matrices {
    Acc a[A::ROWS][Mma::K], b[B::ROWS][Mma::K];
  };
  const int lane = thread_index() % CK_LANES;
  Matrices& whole = wave_scratch<Matrices>();
  for (int i = 0; i < A_COUNT; ++i) whole.a[A::row(lane, i)][A::k(lane, i)] = a[i];
  for (int i = 0; i < B_COUNT; ++i) whole.b[B::row(lane, i)][B::k(lane, i)] = b[i];
  ck_emulator_sync_wave();
  for (int i = 0; i < ACC_COUNT; ++i) {
    const Acc *row = whole.a[Mma::acc_row(lane, i)], *column = whole.b[Mma::acc_column(lane, i)];
    Acc sum = acc[i];
    for (int k = 0; k < Mma::K; ++k) sum += row[k] * column[k];
    acc[i] = sum;
  }
}

// Not every host compiler has a type for f16. Scaling by 2^112 moves between the two exponent biases.
inline float to_float(f16 x) {
  const u32 sign = u32(x.bits & 0x8000) << 16, rest = u32(x.bits & 0x7FFF) << 13;
  const bool finite = (x.bits & 0x7C00) != 0x7C00;
  return finite ? bit_cast<float>(sign | rest) * 0x1p112f : bit_cast<float>(sign | rest | 0x7F800000);
}

inline f16 to_f16(float x) {
  const u16 sign = bit_cast<u32>(x) >> 16 & 0x8000;
  const float size = __builtin_fabsf(x);
  if (x != x) return {0x7FFF};
  if (size >= 65520) return {u16(sign | 0x7C00)};
  if (size < 0x1p-14f) return {u16(sign | int(__builtin_rintf(size * 0x1p24f)))};
  const u32 bits = bit_cast<u32>(size * 0x1p-112f);
  return {u16(sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13)};
}

inline bf16 to_bf16(float x) { return round_to_bf16(x); }
inline Array<f16, 2> to_f16(float x, float y) { return {to_f16(x), to_f16(y)}; }
inline Array<bf16, 2> to_bf16(float x, float y) { return {to_bf16(x), to_bf16(y)}; }

inline u32 permute_bytes(u32 high, u32 low, u32 selectors) {
  auto bytes = bit_cast<Array<u8, 4>>(selectors);
  for (u8& byte : bytes.items) byte = (u64(high) << 32 | low) >> 8 * byte;
  return bit_cast<u32>(bytes);
}

inline float dot_product(u32 x, u32 y, float sum) {
  for (int shift = 0; shift < 32; shift += 16) sum += to_float(f16{u16(x >> shift)}) * to_float(f16{u16(y >> shift)});
  return sum;
}

inline i32 dot_product(u32 x, u32 y, i32 sum) {
  for (int shift = 0; shift < 32; shift += 8) sum = u32(sum) + i8(x >> shift) * i8(y >> shift);
  return sum;
}

inline float larger_or_nan(float x, float y) { return x > y || x != x ? x : y; }
inline float smaller_or_nan(float x, float y) { return x < y || x != x ? x : y; }
inline float fast_reciprocal(float x) { return 1 / x; }
inline float sqrt_of_normal(float x) { return __builtin_sqrtf(x); }
inline float fast_rsqrt(float x) { return 1 / __builtin_sqrtf(__builtin_fabsf(x) < 0x1p-126f ? 0 * x : x); }
inline float fast_max(float x, float y) { return x > y || y != y ? x : y; }
inline float fast_exp2(float x) { return __builtin_exp2f(x); }
inline float fast_tanh(float x) { return __builtin_tanhf(x); }
inline float fast_gate(float x, float t) { return x / (1 + __builtin_expf(-2 * t)); }

}  // namespace ck
