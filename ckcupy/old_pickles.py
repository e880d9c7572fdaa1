"""Keeps the module paths that the released version wrote into pickles of formulas and instances."""

import pkgutil
import sys
from functools import partial
from types import ModuleType
from typing import Any

_DISCARDED = "argparse:Namespace"  # takes any attributes; an instance is rebuilt from its keywords alone
_MOVED = {
    "ckcupy.epilogues.formula": {x: f"ckcupy.formula.binding:{x}" for x in ("Formula", "BoundFormula")},
    "ckcupy.ops.rows.device": {x: f"ckcupy.ops.norm.device:{x}" for x in ("DeviceSoftmax", "DeviceNormalization")},
    "ckcupy.ops.rows": {},
    "ckcupy.ops.gemm.hopper.loop": {"HopperLoop": _DISCARDED},
    "ckcupy.ops.gemm.portable.loop": {"PortableLoop": _DISCARDED},
}


def _find(names: dict[str, str], name: str) -> Any:
    if name not in names:
        raise AttributeError(name)
    return pkgutil.resolve_name(names[name])


def install() -> None:
    for path, names in _MOVED.items():
        sys.modules[path] = ModuleType(path)
        vars(sys.modules[path]).update(__getattr__=partial(_find, names), __path__=[])
