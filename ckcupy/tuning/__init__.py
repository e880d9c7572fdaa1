"""Trying instances: verifying and timing them, for `ck.tune`, the profiler and the self-test."""
