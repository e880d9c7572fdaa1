// Composable Kernel's lesson in tile distribution: a matrix goes from global memory to registers, to shared memory, to
// registers and to global memory, and the tuning alone says which lane moves which element.
//
// A block takes BLOCK_M rows, and steps along them a block tile at a time. Its waves form two groups, of which one
// works. That group's waves lie over the block tile as WAVES_M x WAVES_N wave tiles, repeated as often as it takes. In
// a wave tile, lanes run across first; each has VECTOR_N neighbouring columns of some neighbouring rows.
//
// Who waits for whom: all waves, the idle ones too, meet in each step, between writing and reading shared memory.
//
// Python supplies those constants, WAVE_M, WAVE_N, WORKING_GROUP, SHARED_BYTES, Index, and the accessors From and To.
#include "core/strided.h"

namespace ck {

struct Params {
  i64 rows, columns;
  Strided<1> from, to;  // the step runs along a row, and the stride down
};

constexpr int GROUP_WAVES = WAVES_M * WAVES_N, LANES_N = WAVE_N / VECTOR_N, LANE_ROWS = WAVE_M / (LANES / LANES_N);
constexpr int REPEATS_N = BLOCK_N / (WAVES_N * WAVE_N), ACCESSES = BLOCK_M * BLOCK_N / VECTOR_N / (GROUP_WAVES * LANES);
using Element = From::Stored;
using Vector = Array<Element, VECTOR_N>;
using Packed = From::Packed<VECTOR_N>;

// The place in the block tile at which this thread's access number `access` starts.
struct Place {
  int row, column;

  explicit CK_DEVICE Place(int access) {
    const int wave = wave_index() % GROUP_WAVES, lane = lane_index(), repeat = access / LANE_ROWS;
    row = (repeat / REPEATS_N * WAVES_M + wave / WAVES_N) * WAVE_M + lane / LANES_N * LANE_ROWS + access % LANE_ROWS;
    column = (repeat % REPEATS_N * WAVES_N + wave % WAVES_N) * WAVE_N + lane % LANES_N * VECTOR_N;
  }
};

CK_DEVICE Packed read_vector(const Params& params, i64 row, i64 column) {
  const i64 offset = row * params.from.strides[0] + column * params.from.step;
  if (row < params.rows && column + VECTOR_N <= params.columns) return From::read_bits<VECTOR_N>(params.from, offset);
  Vector tail;
  CK_UNROLL
  for (int i = 0; i < VECTOR_N; ++i) {
    const bool exists = row < params.rows && column + i < params.columns;
    tail[i] = exists ? From::Narrow::read<1>(params.from, offset + i * params.from.step)[0] : Element{};
  }
  return bit_cast<Packed>(tail);
}

CK_DEVICE void write_vector(const Params& params, i64 row, i64 column, const Vector& vector) {
  if (row >= params.rows) return;
  const i64 offset = row * params.to.strides[0] + column * params.to.step;
  if (column + VECTOR_N <= params.columns) return To::write(params.to, offset, vector);
  CK_UNROLL
  for (int i = 0; i < VECTOR_N; ++i) {
    if (column + i < params.columns) To::Narrow::write(params.to, offset + i * params.to.step, repeat<1>(vector[i]));
  }
}

CK_DEVICE void copy_step(const Params& params, i64 top, i64 left) {
  auto& tile = *reinterpret_cast<Element(*)[BLOCK_M][BLOCK_N]>(shared_memory<SHARED_BYTES>());
  const bool works = wave_index() / GROUP_WAVES == WORKING_GROUP;
  for (int access = 0; works && access < ACCESSES; ++access) {
    const Place at(access);
    store_shared(&tile[at.row][at.column], bit_cast<Vector>(read_vector(params, top + at.row, left + at.column)));
  }
  sync_block();
  for (int access = 0; works && access < ACCESSES; ++access) {
    const Place at(access);
    write_vector(params, top + at.row, left + at.column, load_shared<Vector>(&tile[at.row][at.column]));
  }
}

CK_DEVICE void run(const Params& params) {
  grid_dependency_wait();
  for_each_block<Index>((params.rows + BLOCK_M - 1) / BLOCK_M, [&](Index block) {
    for (i64 left = 0; left < params.columns; left += BLOCK_N) copy_step(params, i64(block) * BLOCK_M, left);
  });
}

}  // namespace ck
