// Runs a kernel's threads as fibers on one CPU thread, one block at a time.
//
// A fiber runs until it must wait: for its wave (a matrix instruction) or for its block (a barrier). Each wave runs
// as far as it can before the next one starts, so a missing barrier shows. To expose more of what a GPU hides:
// blocks run last to first; waves and lanes run backwards in every other block; shared memory starts as NaNs; an
// asynchronous copy lands only when it is waited for; and global accesses must be aligned and inside the call's arrays.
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

constexpr int MAX_THREADS = 1024, MAX_WAVES = 32, MAX_COPIES = 256, COPY_BYTES = 16;
constexpr int STACK_BYTES = 256 << 10, SHARED_BYTES = 256 << 10;
constexpr int POISON = 0xFF;  // a NaN in every float type

enum class State { RUNNING, AT_WAVE, AT_BLOCK, DONE };

struct Copy {
  char* to;
  const void* from;
  int group;
};

struct Fiber {
  jmp_buf resume;
  State state;
  int meetings, committed_groups, copy_count;
  Copy copies[MAX_COPIES];
};

struct Range {
  uintptr_t begin, end;
};

struct Launch {
  void (*kernel)(const void*);
  const void* params;
  int threads, lanes, range_count;
  const Range* ranges;
  const int* stop;  // which another CPU thread sets to end the launch
} launch;

Fiber* fibers[MAX_THREADS];
jmp_buf scheduler, failure;
char message[200];
alignas(1024) char shared[SHARED_BYTES];
alignas(16) char boards[MAX_WAVES][2][CK_EMULATOR_BOARD_BYTES];

Fiber& current() { return *fibers[ck_emulator_thread.thread]; }

[[noreturn]] void fail(const char* what) {
  snprintf(message, sizeof message, "%s (block %d, thread %d)", what, ck_emulator_thread.block,
           ck_emulator_thread.thread);
  _longjmp(failure, 1);
}

void stop_if_asked() {
  if (__atomic_load_n(launch.stop, __ATOMIC_RELAXED)) fail("it was interrupted");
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

void start_fiber(int thread) {
  fibers[thread] = static_cast<Fiber*>(calloc(1, sizeof(Fiber) + STACK_BYTES));
  if (!fibers[thread]) fail("no memory for a thread's stack");
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fibers[thread] + 1;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

State visit(int thread) {
  ck_emulator_thread.thread = thread;
  stop_if_asked();
  if (!_setjmp(scheduler)) {
    if (!fibers[thread]) start_fiber(thread);
    _longjmp(fibers[thread]->resume, 1);
  }
  return current().state;
}

// Runs `count` lanes or waves to their next stop, which must be the same for all.
template <class Vec>
State run_together(int count, const char* complaint, Vec run) {
  const bool backwards = ck_emulator_thread.block % 2 == 0;
  State first = State::RUNNING;
  for (int i = 0; i < count; ++i) {
    const State state = run(backwards ? count - 1 - i : i);
    if (i == 0) first = state;
    if (state != first) fail(complaint);
  }
  return first;
}

State run_wave(int wave) {
  const auto run_lane = [wave](int lane) { return visit(wave * launch.lanes + lane); };
  State state;
  do {
    state = run_together(launch.lanes, "a barrier or wave instruction that not all lanes reach", run_lane);
  } while (state == State::AT_WAVE);
  return state;
}

void run_block(int shared_bytes) {
  memset(shared, POISON, shared_bytes);
  for (Fiber* fiber : fibers) {
    if (fiber) fiber->meetings = fiber->committed_groups = fiber->copy_count = 0;
  }
  while (run_together(launch.threads / launch.lanes, "a barrier that not all waves reach", run_wave) != State::DONE) {
  }
}

void discard_fibers() {
  for (Fiber*& fiber : fibers) {
    free(fiber);
    fiber = nullptr;
  }
}

}  // namespace

void ck_emulator_sync_block() { yield(State::AT_BLOCK); }

char* ck_emulator_board() { return boards[ck_emulator_thread.thread / launch.lanes][current().meetings % 2]; }

void ck_emulator_sync_wave() {
  ++current().meetings;
  yield(State::AT_WAVE);
}

void ck_emulator_check_global(const void* address, int bytes, int alignment) {
  const uintptr_t begin = reinterpret_cast<uintptr_t>(address);
  stop_if_asked();
  if (begin % alignment) fail("a misaligned access");
  for (int i = 0; i < launch.range_count; ++i) {
    if (launch.ranges[i].begin <= begin && begin + bytes <= launch.ranges[i].end) return;
  }
  fail("an access outside the call's arrays");
}

void ck_emulator_copy_async(char* to, const void* from) {
  Fiber& fiber = current();
  ck_emulator_check_global(from, COPY_BYTES, COPY_BYTES);
  if (fiber.copy_count == MAX_COPIES) fail("too many copies in flight");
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
extern "C" const char* ck_emulator_launch(void (*kernel)(const void*), const void* params, int blocks, int threads,
                                          int lanes, int shared_bytes, const void* ranges, int range_count,
                                          const int* stop) {
  if (threads > MAX_THREADS || threads % lanes || shared_bytes > SHARED_BYTES) return "a block that no chip can run";
  launch = {kernel, params, threads, lanes, range_count, static_cast<const Range*>(ranges), stop};
  ck_emulator_thread = {0, blocks, blocks, shared};
  if (_setjmp(failure)) {
    discard_fibers();  // they stopped in mid-kernel
    return message;
  }
  while (ck_emulator_thread.block-- > 0) run_block(shared_bytes);
  return nullptr;
}
