"""SciPy's edge modes, as the numbers that kernels/filter/edges.h takes."""

from typing import Any

from ckcupy.ops.checks import one_of
from ckcupy.ops.strided import divisor
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.tensors import round_up

MODES = "reflect", "constant", "nearest", "mirror", "wrap"
REPEATING_MODES = "reflect", "mirror", "wrap"
SYNONYMS = {"grid-mirror": "reflect", "grid-constant": "constant", "grid-wrap": "wrap"}


def read_mode(mode: Any) -> str:
    name = one_of("mode", mode, (*MODES, *SYNONYMS))
    return SYNONYMS.get(name, name)


def edge_fields(mode: str, length: int, before: int, reach: int) -> Struct:
    """Returns the edges of a `FilterAxis`. The kernel asks for coordinates from `-before` up to `reach`."""
    repeats = {"wrap": length, "reflect": 2 * length, "mirror": max(1, 2 * length - 2)}
    period = repeats.get(mode, length)
    least, most = (-before, reach) if mode in REPEATING_MODES else (0, length - 1)
    return {
        "period": divisor(period),
        "length": length,
        "before": before,
        "least": least,
        "most": most,
        "shift": round_up(-least, period),
        "fold": period - (mode == "reflect"),
        "is_padded": int(mode == "constant"),
    }
