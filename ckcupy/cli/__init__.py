"""The command line: Composable Kernel's profiler and examples, and a few commands of our own."""
