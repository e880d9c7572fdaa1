"""Composable Kernel's GPU operations as drop-in functions on CuPy arrays, with your own formula fused in."""

from typing import Any

import lazy_loader

from ckcupy import old_pickles

__version__ = "0.1.0"

old_pickles.install()

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    globals()[name] = value = _load(name)  # so that no later use comes through here
    return value
