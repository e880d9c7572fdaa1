"""Python runs this as it starts. It gives the stand-in runtime to the worker process of `ckcupy report`."""

import importlib
import sys

if "--multiprocessing-fork" in sys.orig_argv:
    importlib.import_module("tests.rocm.conftest")
