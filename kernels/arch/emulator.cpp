// Runs a kernel's threads as fibers on one CPU thread, one cluster at a time. Most clusters are a single block.
//
// A fiber runs until it must wait: for its wave, for its block, or for a condition such as an mbarrier's phase. Each
// wave runs as far as it can before the next one starts, so a missing barrier shows. If no fiber can run, that is a
// deadlock.
//
// To expose more of what a GPU hides:
// - Clusters run from the last to the first, and in every other block the waves and lanes run backwards.
// - Shared memory starts as NaNs, and a cp.async lands only when it is waited for.
// - A global access must be aligned, lie inside the call's arrays, and follow the thread's grid_dependency_wait().
#define _XOPEN_SOURCE 700
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "arch/emulator_calls.h"

EmulatedThread ck_emulator_thread;

namespace {

constexpr int MAX_THREADS = 1024, MAX_WAVES = 32, MAX_CLUSTER = 8, NAMED_BARRIERS = 16, MAX_COPIES = 256,
              COPY_BYTES = 16;
constexpr int STACK_BYTES = 256 << 10, SHARED_BYTES = 256 << 10;
constexpr int POISON = 0xFF;  // a NaN in every float type

enum class State { RUNNING, AT_WAVE, AT_BLOCK, WAITING, DONE };

struct Copy {
  char* to;
  const void* from;
  int group;
};

// A barrier of arrive and wait is passed when its running count of arrivals reaches the next multiple of its size.
struct Ticket {
  const long* arrivals;
  long needed;
};

struct ThreadState {
  State state;
  bool may_access_global;
  int wave_syncs, committed_groups, copy_count;
  Ticket ticket;
};

struct Fiber : ThreadState {
  jmp_buf resume;
  bool (*is_ready)(const void*);
  const void* context;
  const char* waits_for;
  Copy copies[MAX_COPIES];
};

struct Block {
  alignas(1024) char shared[SHARED_BYTES];
  alignas(16) char scratch[MAX_WAVES][2][CK_EMULATOR_SCRATCH_BYTES];
  Fiber* fibers[MAX_THREADS];
  long named_arrivals[NAMED_BARRIERS];
  bool has_exited;
};

struct Range {
  uintptr_t begin, end;
};

struct Launch {
  void (*kernel)(const void*);
  const void* params;
  int cluster, threads, lanes, range_count;
  const Range* ranges;
  const int* stop;  // which another CPU thread sets to end the launch
} launch;

Block cluster[MAX_CLUSTER];
long cluster_arrivals;
bool has_progressed;
jmp_buf scheduler, failure;
char message[200];

Block* current_block;
Fiber*& current_fiber() { return current_block->fibers[ck_emulator_thread.thread]; }
Fiber& current() { return *current_fiber(); }

void stop_if_asked() {
  if (__atomic_load_n(launch.stop, __ATOMIC_RELAXED)) ck_emulator_fail("it was interrupted");
}

// _setjmp and _longjmp switch stacks 15 times faster than swapcontext, which makes a system call.
void yield(State state) {
  current().state = state;
  if (!_setjmp(current().resume)) _longjmp(scheduler, 1);
}

void fiber_main() {
  for (;;) {
    launch.kernel(launch.params);
    yield(State::DONE);
  }
}

void start_fiber() {
  current_fiber() = static_cast<Fiber*>(calloc(1, sizeof(Fiber) + STACK_BYTES));
  if (!current_fiber()) ck_emulator_fail("no memory for a thread's stack");
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = current_fiber() + 1;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

bool can_run(const Fiber* fiber) {
  return !fiber || fiber->state == State::RUNNING ||
         (fiber->state == State::WAITING && fiber->is_ready(fiber->context));
}

State run_thread(int thread) {
  ck_emulator_thread.thread = thread;
  if (!can_run(current_fiber())) return current().state;
  stop_if_asked();
  has_progressed = true;
  if (!_setjmp(scheduler)) {
    if (!current_fiber()) start_fiber();
    _longjmp(current().resume, 1);
  }
  return current().state;
}

// Runs `count` lanes or waves as far as they can go. Unless one waits for a condition, all must stop at the same place.
template <class Run>
State run_together(int count, const char* complaint, Run run) {
  const bool backwards = ck_emulator_thread.block % 2 == 0;
  State first = State::RUNNING;
  bool is_waiting = false, have_diverged = false;
  for (int i = 0; i < count; ++i) {
    const State state = run(backwards ? count - 1 - i : i);
    if (i == 0) first = state;
    is_waiting |= state == State::WAITING, have_diverged |= state != first;
  }
  if (have_diverged && !is_waiting) ck_emulator_fail(complaint);
  return is_waiting ? State::WAITING : first;
}

void release(int first_thread, int count) {
  for (int thread = first_thread; thread < first_thread + count; ++thread) {
    if (Fiber* fiber = current_block->fibers[thread]) fiber->state = State::RUNNING;
  }
}

State run_wave(int wave) {
  const auto run_lane = [wave](int lane) { return run_thread(wave * launch.lanes + lane); };
  for (;; release(wave * launch.lanes, launch.lanes)) {
    const State state = run_together(launch.lanes, "a barrier or wave instruction that not all lanes reach", run_lane);
    if (state != State::AT_WAVE) return state;
  }
}

State run_block() {
  for (;; release(0, launch.threads)) {
    const State state = run_together(launch.threads / launch.lanes, "a barrier that not all waves reach", run_wave);
    if (state != State::AT_BLOCK) return state;
  }
}

void reset(Block& block, int shared_bytes) {
  memset(block.shared, POISON, shared_bytes);
  memset(block.named_arrivals, 0, sizeof block.named_arrivals);
  block.has_exited = false;
  for (int thread = 0; thread < launch.threads; ++thread) {
    if (block.fibers[thread]) static_cast<ThreadState&>(*block.fibers[thread]) = {};
  }
}

// Names a waiting thread of the last block that ran.
[[noreturn]] void report_deadlock() {
  for (ck_emulator_thread.thread = 0; current().state != State::WAITING;) ++ck_emulator_thread.thread;
  char what[100];
  snprintf(what, sizeof what, "a deadlock: no thread can go on, and this one waits for %s", current().waits_for);
  ck_emulator_fail(what);
}

void run_cluster(int first_block, int shared_bytes) {
  cluster_arrivals = 0;
  for (int rank = 0; rank < launch.cluster; ++rank) reset(cluster[rank], shared_bytes);
  for (int running = launch.cluster; running > 0;) {
    has_progressed = false;
    for (int rank = 0; rank < launch.cluster; ++rank) {
      if (cluster[rank].has_exited) continue;
      current_block = &cluster[rank];
      ck_emulator_thread.block = first_block + rank, ck_emulator_thread.shared = current_block->shared;
      current_block->has_exited = run_block() == State::DONE;
      running -= current_block->has_exited;
    }
    if (!has_progressed) report_deadlock();
  }
}

void discard_fibers() {
  for (Block& block : cluster) {
    for (Fiber*& fiber : block.fibers) free(fiber), fiber = nullptr;
  }
}

void arrive(long& arrivals, int threads) {
  current().ticket = {&arrivals, (arrivals / threads + 1) * threads};
  ++arrivals;
}

}  // namespace

void ck_emulator_fail(const char* what) {
  snprintf(message, sizeof message, "%s (block %d, thread %d)", what, ck_emulator_thread.block,
           ck_emulator_thread.thread);
  _longjmp(failure, 1);
}

void ck_emulator_sync_block() { yield(State::AT_BLOCK); }

char* ck_emulator_wave_scratch() {
  return current_block->scratch[ck_emulator_thread.thread / launch.lanes][current().wave_syncs % 2];
}

void ck_emulator_sync_wave() {
  ++current().wave_syncs;
  yield(State::AT_WAVE);
}

void ck_emulator_wait_until(bool (*is_ready)(const void*), const void* context, const char* what) {
  current().is_ready = is_ready, current().context = context, current().waits_for = what;
  if (!is_ready(context)) yield(State::WAITING);
}

void ck_emulator_arrive_named(int id, int threads) { arrive(current_block->named_arrivals[id], threads); }
void ck_emulator_arrive_cluster() { arrive(cluster_arrivals, launch.cluster * launch.threads); }

void ck_emulator_wait_for_arrivals() {
  const auto have_come = [](const void* context) {
    const Ticket& ticket = *static_cast<const Ticket*>(context);
    return *ticket.arrivals >= ticket.needed;
  };
  ck_emulator_wait_until(have_come, &current().ticket, "a named barrier or the cluster's barrier");
}

void* ck_emulator_map_to_block(int rank, const void* own) {
  if (rank >= launch.cluster || cluster[rank].has_exited) {
    ck_emulator_fail("an access to the shared memory of a block that has exited, or is not in the cluster");
  }
  return cluster[rank].shared + (static_cast<const char*>(own) - current_block->shared);
}

void ck_emulator_grid_dependency_wait() { current().may_access_global = true; }

void ck_emulator_check_global(const void* address, int bytes, int alignment) {
  const uintptr_t begin = reinterpret_cast<uintptr_t>(address);
  stop_if_asked();
  if (!current().may_access_global) ck_emulator_fail("a global access before the wait for the previous grid");
  if (begin % alignment) ck_emulator_fail("a misaligned access");
  for (int i = 0; i < launch.range_count; ++i) {
    if (launch.ranges[i].begin <= begin && begin + bytes <= launch.ranges[i].end) return;
  }
  ck_emulator_fail("an access outside the call's arrays");
}

void ck_emulator_copy_async(char* to, const void* from) {
  Fiber& fiber = current();
  ck_emulator_check_global(from, COPY_BYTES, COPY_BYTES);
  if (fiber.copy_count == MAX_COPIES) ck_emulator_fail("too many copies in flight");
  memset(to, POISON, COPY_BYTES);
  fiber.copies[fiber.copy_count++] = {to, from, fiber.committed_groups};
}

void ck_emulator_commit_copies() { ++current().committed_groups; }

void ck_emulator_wait_copies(int pending) {
  Fiber& fiber = current();
  int kept = 0;
  for (int i = 0; i < fiber.copy_count; ++i) {
    const Copy copy = fiber.copies[i];
    if (copy.group < fiber.committed_groups - pending) {
      memcpy(copy.to, copy.from, COPY_BYTES);
    } else {
      fiber.copies[kept++] = copy;
    }
  }
  fiber.copy_count = kept;
}

// Returns null, or what went wrong. `ranges` holds pairs of addresses: the memory that the kernel may touch.
extern "C" const char* ck_emulator_launch(void (*kernel)(const void*), const void* params, int blocks,
                                          int cluster_blocks, int threads, int lanes, int shared_bytes,
                                          const void* ranges, int range_count, const int* stop) {
  if (threads > MAX_THREADS || threads % lanes || shared_bytes > SHARED_BYTES) return "a block that no chip can run";
  if (cluster_blocks > MAX_CLUSTER || blocks % cluster_blocks) return "a cluster that no chip can run";
  launch = {kernel, params, cluster_blocks, threads, lanes, range_count, static_cast<const Range*>(ranges), stop};
  ck_emulator_thread.blocks = blocks;
  if (_setjmp(failure)) {
    discard_fibers();  // they stopped in mid-kernel
    return message;
  }
  for (int first = blocks - cluster_blocks; first >= 0; first -= cluster_blocks) run_cluster(first, shared_bytes);
  return nullptr;
}
