"""Reads the lists of problems that `ckcupy tune` takes."""
