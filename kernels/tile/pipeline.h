// A multi-stage pipeline from global to shared memory, in which all of a block's threads both load and consume.
//
// As soon as a stage is free, the loads of the step that will fill it start. With cp.async, or gfx950's loads to LDS,
// they go straight into the stage. Otherwise they wait in registers until just before the next barrier. With a single
// stage they always do, and the registers act as the second. tile/dense_loader.h describes the loaders' members.
//
// Who waits for whom: all waves meet in advance(). By then each has read all that it needs of the current stage, which
// is thus free, and has stored its part of the next. With a single stage they also meet in release(), between the two.
#pragma once
#include "arch/arch.h"

namespace ck {

// A stage that holds one tile from each of two loaders.
template <class LoaderA, class LoaderB>
struct OperandPair {
  static constexpr int B_OFFSET = LoaderA::Tile::BYTES, BYTES = B_OFFSET + LoaderB::Tile::BYTES;
  static constexpr bool MAY_OVERRUN = false;  // whether load_global() may be called when no step is left

  LoaderA a;
  LoaderB b;

  template <class Work>
  CK_DEVICE void start(const Work&) {}

  CK_DEVICE void load_global(char* stage) { a.load_global(stage), b.load_global(stage + B_OFFSET); }
  CK_DEVICE void store_shared(char* stage) { a.store_shared(stage), b.store_shared(stage + B_OFFSET); }

  CK_DEVICE void load_k_residue(char* stage, int step, int ahead) {
    a.load_k_residue(stage, step, ahead);
    b.load_k_residue(stage + B_OFFSET, step, ahead);
  }
};

// An OperandPair of AMD's buffer loaders. Steps past the end of the work are loaded from an empty buffer, so the main
// loop needs no second version for its last steps.
//
// Tiles begin at one of STARTS steps, and wrap around, as with Tensile's StaggerU. If rows lie a large power of two
// apart, blocks that moved along K together would all ask the same few memory channels.
template <class LoaderA, class LoaderB, u32 STARTS>
class BufferPair : public OperandPair<LoaderA, LoaderB> {
 public:
  static constexpr bool MAY_OVERRUN = true;

  CK_DEVICE BufferPair(const LoaderA& a, const LoaderB& b) : OperandPair<LoaderA, LoaderB>{a, b} {}

  template <class Work>
  CK_DEVICE void start(const Work& work) {
    first = work.k_begin, end = work.k_end - 1, left = end - first;
    step = first + u32(work.tile_row + work.tile_column) % STARTS;
    step = step < end ? step : first;
  }

  CK_DEVICE void load_global(char* stage) {
    this->a.seek(step, left > 0), this->b.seek(step, left > 0);
    OperandPair<LoaderA, LoaderB>::load_global(stage);
    step = STARTS > 1 && step + 1 == end ? first : step + 1, --left;
  }

 private:
  int first, end, step, left;  // the last step is not among these, but is the K residue
};

// `Stage` is a loader, or an OperandPair of them, with the number of BYTES that one step takes.
template <class Stage, int STAGES>
class Pipeline {
 public:
  static constexpr int BYTES = STAGES * Stage::BYTES;
  static constexpr int DEPTH = STAGES == 1 ? 2 : STAGES;  // the steps that are in flight, with the current one

  CK_DEVICE Pipeline(const Stage& loader, char* ring) : loader(loader), ring(ring) {}

  // Calls consume(stage) for each step of a scheduler's work. A main loop that overlaps its reads of one stage with the
  // wait for the next calls the members below by itself.
  template <class Work, class Consume>
  CK_DEVICE void for_each_step(const Work& work, Consume consume) {
    prologue(work);
    CK_NO_UNROLL
    for (int left = work.steps(); left > 0; --left) {
      consume(stage());
      release();
      if (left >= DEPTH) store_shared();
      advance();
      if (left > DEPTH) load_global();
      commit();
    }
    wait_for_loads_to_lds();
  }

  // Fills the stages with a scheduler's work, and waits for the first. The last step is consumed first:
  // it alone needs bounds checks, and this keeps them out of the main loop.
  template <class Work>
  CK_DEVICE void prologue(const Work& work) {
    CK_NO_UNROLL
    for (int step = 1; step < DEPTH - 1; ++step) {
      if (step < work.steps()) {
        loader.load_global(ring + u32(step * Stage::BYTES));
        loader.store_shared(ring + u32(step * Stage::BYTES));
      }
      commit();
    }
    const int ahead = work.steps() - min(work.steps(), DEPTH - 1);
    loader.load_k_residue(ring, work.k_end - 1, ahead);
    if (work.steps() >= DEPTH) load_global();
    commit();
    wait_for_loads_to_lds();
    sync_block();
  }

  CK_DEVICE const char* stage() const { return ring + current; }

  // These fill the free stage. A step calls commit() once, whether or not it loads.
  CK_DEVICE void load_global() { loader.load_global(ring + free); }
  CK_DEVICE void store_shared() { loader.store_shared(ring + free); }

  static CK_DEVICE void commit() {
    if constexpr (HAS_CP_ASYNC) cp_async_commit();
  }

  // With a single stage, waits until all waves have read it. It comes before store_shared().
  static CK_DEVICE void release() {
    if constexpr (STAGES == 1) sync_block();
  }

  // Waits for the next stage, and frees the current one.
  CK_DEVICE void advance() {
    if constexpr (HAS_CP_ASYNC) cp_async_wait<DEPTH - 2>();
    wait_for_loads_to_lds();
    sync_block();
    free = current;
    current = current == LAST_STAGE ? 0 : current + Stage::BYTES;
  }

 private:
  static constexpr u32 LAST_STAGE = (STAGES - 1) * Stage::BYTES;

  Stage loader;
  char* const ring;
  u32 current = 0, free = LAST_STAGE;  // offsets in the ring
};

}  // namespace ck
