"""Runs this folder's tests on the installed cupy-rocm wheel, with a stand-in for the ROCm runtime and no GPU."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.rocm.library import build

parser = argparse.ArgumentParser("python -m tests.rocm", description=__doc__, epilog="Other arguments go to pytest.")
parser.add_argument("--chip", default="gfx90a", help="the chip that the runtime reports")
parser.add_argument("--hiprtc", default="", help="the path of hipRTC's library (default: the system's)")
options, rest = parser.parse_known_args()

with tempfile.TemporaryDirectory() as folder:
    library = build(Path(folder))
    settings = {
        "LD_LIBRARY_PATH": folder,
        "CKCUPY_CACHE_DIR": f"{folder}/cache",
        "STAND_IN_LIBRARY": str(library),
        "STAND_IN_CHIP": options.chip,
        "STAND_IN_HIPRTC": options.hiprtc,
    }
    command = [sys.executable, "-m", "pytest", Path(__file__).parent, *rest]
    sys.exit(subprocess.run(command, env={**os.environ, **settings}, check=False).returncode)
