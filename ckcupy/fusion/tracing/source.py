"""Finds the line of the user's code that is running."""

import linecache
import sys
from types import FrameType
from typing import NamedTuple

_LIBRARIES = "ckcupy.", "numpy.", "cupy.", "cupyx."
_COMMANDS = "ckcupy.cli."  # which use the package as any program does


class Line(NamedTuple):
    file: str
    number: int

    @classmethod
    def of(cls, frame: FrameType) -> "Line":
        return cls(frame.f_code.co_filename, frame.f_lineno)

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).rstrip()


def is_users(frame: FrameType) -> bool:
    module = f"{frame.f_globals.get('__name__')}."
    return module.startswith(_COMMANDS) or not module.startswith(_LIBRARIES)


def users_frame(outermost: FrameType) -> FrameType:
    """Returns the innermost frame that is no library's. If there is none inside `outermost`, it is the next one."""
    frame = sys._getframe(1)
    while not is_users(frame) and frame.f_back and frame.f_back is not outermost:
        frame = frame.f_back
    return frame
