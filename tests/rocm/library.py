"""Builds a library that has every ROCm symbol that the installed CuPy wheel needs.

A function `f` calls the pointer `hook_f`, if tests/rocm/runtime.py has set it, and otherwise says "not supported".
"""

import collections
import importlib.util
import re
import subprocess
from pathlib import Path

NOT_SUPPORTED = 801
# These have nothing to do where all work is done at once. Some are called after Python has gone.
IDLE = re.compile(
    r"__hip.*egister.*|hip(Free|HostFree|SetDevice|GetLastError|ModuleUnload|\w+Synchronize|\w+Destroy|EventQuery"
    r"|StreamWaitEvent)"
)
HIPRTC = "GetErrorString Version CreateProgram DestroyProgram CompileProgram GetCodeSize GetCode GetProgramLogSize"
ARGUMENTS = "abcdefghijk"


def build(folder):
    """Gives it every name that the wheel links to, in that folder."""
    site = Path(importlib.util.find_spec("cupy").origin).parents[1]
    listing = subprocess.check_output(["readelf", "-W", "-d", "--dyn-syms", *site.glob("cupy*/**/*.so")], text=True)
    names = set(re.findall(r"\[(lib(?:hip|roc|rccl|amdhip)[^]]*)]", listing))
    versions = dict(re.findall(r" UND ((?:_Z\d+|__)?(?:hip|roc|nccl)\w*)@?(\S*)", listing))
    versions = {f"hiprtc{name}": "" for name in [*HIPRTC.split(), "GetProgramLog"]} | versions  # CuPy looks these up
    by_version = collections.defaultdict(list)
    for name, version in versions.items():
        by_version[version].append(name)
    script = "".join(f"{v} {{ global: {'; '.join(group)}; }};\n" for v, group in by_version.items() if v)
    (folder / "versions").write_text(script)
    (folder / "stand_in.c").write_text("".join(map(_function, versions)))

    [runtime] = [name for name in names if name.startswith("libamdhip64")]
    link = f"-Wl,--version-script=versions,-soname,{runtime}"
    subprocess.run(["cc", "-shared", "-fPIC", "stand_in.c", link, "-o", runtime], cwd=folder, check=True)
    for name in names - {runtime} | {runtime.replace("amdhip64", "hiprtc")}:
        (folder / name).symlink_to(runtime)
    return folder / runtime


def _function(name):
    parameters, default = ", ".join(f"long {x}" for x in ARGUMENTS), 0 if IDLE.fullmatch(name) else NOT_SUPPORTED
    return (
        f"long (*hook_{name})({parameters});\n"
        f"long {name}({parameters}) {{ return hook_{name} ? hook_{name}({', '.join(ARGUMENTS)}) : {default}; }}\n"
    )
