// What an emulated kernel may ask of arch/emulator.cpp, which runs its threads.
#pragma once

extern "C" {

struct EmulatedThread {
  int thread, block, blocks;
  char* shared;
};

extern EmulatedThread ck_emulator_thread;  // the one that is running

void ck_emulator_sync_block();

// The lanes of a wave trade values on a board: each writes its own, all meet, and each reads what it needs. Two
// boards take turns, so that a quick lane's next write does not disturb a slow lane's reads.
constexpr int CK_EMULATOR_BOARD_BYTES = 16384;
char* ck_emulator_board();
void ck_emulator_sync_wave();

void ck_emulator_check_global(const void* address, int bytes, int alignment);

void ck_emulator_copy_async(char* to, const void* from);
void ck_emulator_commit_copies();
void ck_emulator_wait_copies(int pending);
}
