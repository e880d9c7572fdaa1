// Scans one axis of a tensor. reduce/thread_map.h maps the lines to blocks and threads, and calls the scanned side the
// reduced one. A block walks along one split of its lines, a tile at a time, and carries each line's total with it.
//
// A thread holds RUNS runs of neighbouring elements. If ROWWISE, each is a vector, and they all lie on one line. If
// not, each lies on a line of its own. The thread scans its runs, and then adds what lies before each.
//
// Who waits for whom: where a line spans several waves, a block's threads meet twice in each tile. No block waits for
// another: earlier launches have left the total that precedes each split.
//
// Python supplies the thread map's constants, BATCH, CarryOp, Source, and the accessors Carries and Result. The block's
// sides are powers of two.
#include "reduce/io.h"
#include "reduce/thread_map.h"

namespace ck {

struct Params : ThreadMap {
  Source::Params source;
  Strided<KEPT_RANK + 1> carries, result;  // the last axis is the splits', and the scanned one
};

constexpr int RUNS = ROWWISE ? BATCH : VEC, RUN_LENGTH = ROWWISE ? VEC : BATCH;
using Totals = Array<State, RUNS>;
using Vectors = Array<Array<State, VEC>, BATCH>;
using Line = Array<Index, KEPT_RANK>;
using Carried = Array<CarryOp::State, KEPT_VEC>;  // in float64 for floats, so that a long line does not drift
static_assert(THREADS * sizeof(Totals) <= SHARED_BYTES);

CK_DEVICE State& element(Vectors& vectors, int run, int i) { return ROWWISE ? vectors[run][i] : vectors[i][run]; }

CK_DEVICE Totals combine(const Totals& earlier, const Totals& later) {
  Totals both;
  CK_UNROLL
  for (int run = 0; run < RUNS; ++run) both[run] = ReduceOp::combine<true>(earlier[run], later[run]);
  return both;
}

// What lies before a thread's runs in a tile, and the totals of all the threads on its lines.
struct Prefix {
  Totals before, all;
};

// `thread` is this one's place among the `threads` on its lines, whose neighbours lie `spacing` threads apart.
CK_DEVICE Prefix scan_threads(const Totals& own, u32 thread, u32 threads, u32 spacing) {
  const u32 lanes = min(threads, max<u32>(1, LANES / spacing));
  const Totals nothing = repeat<RUNS>(ReduceOp::identity());
  Prefix in_wave = {nothing, own};
  CK_NO_UNROLL
  for (u32 bit = 1; bit < lanes; bit *= 2) {
    const Totals other = shuffle_xor_words(in_wave.all, bit * spacing);
    if (thread & bit) in_wave.before = combine(other, in_wave.before);
    in_wave.all = combine(in_wave.all, other);
  }
  if (lanes == threads) return in_wave;

  Totals* const line = reinterpret_cast<Totals*>(shared_memory<SHARED_BYTES>()) + (thread_index() - thread * spacing);
  if ((thread & (lanes - 1)) == 0) store_shared(line + thread * spacing, in_wave.all);
  sync_block();
  Prefix in_block = {nothing, nothing};
  CK_NO_UNROLL
  for (u32 first = 0; first < threads; first += lanes) {
    if (first <= thread && thread < first + lanes) in_block.before = combine(in_block.all, in_wave.before);
    in_block.all = combine(in_block.all, load_shared<Totals>(line + first * spacing));
  }
  sync_block();
  return in_block;
}

// Turns a tile's terms into their running totals.
CK_DEVICE void scan_tile(const Params& params, u32 thread, Vectors& vectors, Carried& carried) {
  Totals own;
  CK_UNROLL
  for (int run = 0; run < RUNS; ++run) {
    own[run] = element(vectors, run, 0);
    CK_UNROLL
    for (int i = 1; i < RUN_LENGTH; ++i)
      own[run] = element(vectors, run, i) = ReduceOp::combine<true>(own[run], element(vectors, run, i));
  }
  const Prefix prefix = scan_threads(own, thread, params.reduced_threads(), ROWWISE ? 1 : params.kept_threads());
  CK_UNROLL
  for (int run = 0; run < RUNS; ++run) {
    CarryOp::State& carry = carried[ROWWISE ? 0 : run];
    const State before = CarryOp::combine<true>(carry, prefix.before[run]);
    carry = CarryOp::combine<true>(carry, prefix.all[run]);
    CK_UNROLL
    for (int i = 0; i < RUN_LENGTH; ++i)
      element(vectors, run, i) = ReduceOp::combine<true>(before, element(vectors, run, i));
  }
}

// Items past the split's end load its last item again, and affect only the totals of other such items.
CK_DEVICE void scan_split(const Params& params, const Line& line, Index split, u32 thread, bool stores) {
  const Index begin = split * Index(params.split_items), threads = params.reduced_threads();
  const Index end = min(begin + Index(params.split_items), Index(params.reduced_elements / u64(REDUCED_VEC)));
  Carried carried = repeat<KEPT_VEC>(CarryOp::identity());
  if (split > 0) {
    const i64 earlier = i64(split - 1) * params.carries.strides[KEPT_RANK];
    carried = Carries::read<KEPT_VEC>(params.carries, params.carries.offset(line) + earlier);
  }
  CK_NO_UNROLL
  for (Index tile = begin; tile < end; tile += BATCH * threads) {
    const auto item = [&](int b) -> Index { return tile + (ROWWISE ? b * threads + thread : thread * BATCH + b); };
    Vectors vectors;
    CK_UNROLL
    for (int b = 0; b < BATCH; ++b)
      vectors[b] = Source::read<VEC>(params.source, line, Array<Index, 1>{min(item(b), end - 1)}, Index(0));
    scan_tile(params, thread, vectors, carried);
    CK_UNROLL
    for (int b = 0; b < BATCH; ++b) {
      const i64 offset = params.result.offset(line) + i64(item(b)) * params.result.strides[KEPT_RANK];
      if (stores && item(b) < end) Result::write(params.result, offset, vectors[b]);
    }
  }
}

CK_DEVICE void run(const Params& params) {
  const auto thread = params.threads.locate(u32(thread_index()));
  const Index lines = params.kept_items;
  grid_dependency_wait();
  for_each_block<Index>(params.block_count(), [&](Index block) {
    const auto place = params.blocks.locate(block);
    const Index line = place[0] * params.kept_threads() + thread[ROWWISE];
    scan_split(params, params.kept.locate(min(line, lines - 1)), place[1], thread[!ROWWISE], line < lines);
  });
}

}  // namespace ck
