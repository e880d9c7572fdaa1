"""Where kernels are compiled and run: the GPU targets, the emulator, the compile cache, launching and timing."""
