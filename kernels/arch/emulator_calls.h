// What an emulated kernel may ask of arch/emulator.cpp, which runs its threads.
#pragma once

extern "C" {

struct EmulatedThread {
  int thread, block, blocks;
  char* shared;
};

extern EmulatedThread ck_emulator_thread;  // the one that is running

[[noreturn]] void ck_emulator_fail(const char* what);

void ck_emulator_sync_block();

// The lanes of a wave exchange values through scratch memory: each writes its own, all synchronise, and each reads what
// it needs. Two scratch areas alternate, so that a fast lane's next write does not disturb a slow lane's reads.
constexpr int CK_EMULATOR_SCRATCH_BYTES = 40 << 10;
char* ck_emulator_wave_scratch();
void ck_emulator_sync_wave();

void ck_emulator_grid_dependency_wait();
void ck_emulator_check_global(const void* address, int bytes, int alignment);

void ck_emulator_copy_async(char* to, const void* from);
void ck_emulator_commit_copies();
void ck_emulator_wait_copies(int pending);

// Runs other threads until is_ready(context) is true. `what` names the wait, in case it turns out to be a deadlock.
void ck_emulator_wait_until(bool (*is_ready)(const void*), const void* context, const char* what);

// A thread arrives at one of the block's named barriers, or at the cluster's, and may then wait for the other threads.
void ck_emulator_arrive_named(int id, int threads);
void ck_emulator_arrive_cluster();
void ck_emulator_wait_for_arrivals();

// Returns the same place in the shared memory of the cluster's block of that rank.
void* ck_emulator_map_to_block(int rank, const void* own);
}
