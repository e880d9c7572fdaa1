"""`ckcupy report`: checks and times the kernels on this machine's card, and writes a file for a bug report."""

from ckcupy.cli.report.command import COMMAND

__all__ = ["COMMAND"]
