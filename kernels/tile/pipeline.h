// A multi-stage pipeline from global to shared memory, in which all of a block's threads both load and consume.
//
// As soon as a stage is free, the loads of the step that will fill it start. With cp.async they go straight into the
// stage; otherwise they wait in registers for a whole step. tile/dense_loader.h describes the loaders' members.
//
// Who waits for whom: all waves meet in advance(). By then each has read all that it needs of the current stage, which
// is thus free, and has stored its part of the next.
#pragma once
#include "arch/arch.h"

namespace ck {

// A stage that holds one tile from each of two loaders.
template <class LoaderA, class LoaderB>
struct OperandPair {
  static constexpr int B_OFFSET = LoaderA::Tile::BYTES, BYTES = B_OFFSET + LoaderB::Tile::BYTES;

  LoaderA a;
  LoaderB b;

  CK_DEVICE void load_global(char* stage) { a.load_global(stage), b.load_global(stage + B_OFFSET); }
  CK_DEVICE void store_shared(char* stage) { a.store_shared(stage), b.store_shared(stage + B_OFFSET); }

  CK_DEVICE void load_k_residue(char* stage, int step, int ahead) {
    a.load_k_residue(stage, step, ahead);
    b.load_k_residue(stage + B_OFFSET, step, ahead);
  }
};

// `Stage` is a loader, or an OperandPair of them, with the number of BYTES that one step takes.
template <class Stage, int STAGES>
class Pipeline {
 public:
  static constexpr int BYTES = STAGES * Stage::BYTES;

  CK_DEVICE Pipeline(const Stage& loader, char* ring) : loader(loader), ring(ring) {}

  // Calls consume(stage) for each step of a scheduler's work. A main loop that overlaps its reads of one stage with the
  // wait for the next calls the members below by itself.
  template <class Work, class Consume>
  CK_DEVICE void for_each_step(const Work& work, Consume consume) {
    prologue(work);
    CK_NO_UNROLL
    for (int left = work.steps(); left > 0; --left) {
      consume(stage());
      if (left >= STAGES) store_shared();
      advance();
      if (left > STAGES) load_global();
      commit();
    }
  }

  // Fills the stages with a scheduler's work, and waits for the first. The last step is consumed first:
  // it alone needs bounds checks, and this keeps them out of the main loop.
  template <class Work>
  CK_DEVICE void prologue(const Work& work) {
    CK_NO_UNROLL
    for (int step = 1; step < STAGES - 1; ++step) {
      if (step < work.steps()) {
        loader.load_global(ring + u32(step * Stage::BYTES));
        loader.store_shared(ring + u32(step * Stage::BYTES));
      }
      commit();
    }
    const int ahead = work.steps() - min(work.steps(), STAGES - 1);
    loader.load_k_residue(ring, work.k_end - 1, ahead);
    if (work.steps() >= STAGES) load_global();
    commit();
    sync_block();
  }

  CK_DEVICE const char* stage() const { return ring + current; }

  // These fill the free stage. A step calls commit() once, whether or not it loads.
  CK_DEVICE void load_global() { loader.load_global(ring + free); }
  CK_DEVICE void store_shared() { loader.store_shared(ring + free); }

  static CK_DEVICE void commit() {
    if constexpr (HAS_CP_ASYNC) cp_async_commit();
  }

  // Waits for the next stage, and frees the current one.
  CK_DEVICE void advance() {
    if constexpr (HAS_CP_ASYNC) cp_async_wait<STAGES - 2>();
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
