"""Decides whether a column that is not read may be ignored. One that could change the problem may not."""

import functools
import re
from collections.abc import Collection, Iterable

from ckcupy.cli.lists.problems import KINDS, named_dtype
from ckcupy.cli.lists.table import FALSE, TRUE, Row, shown

# With these values, a column says that the problem is the plain one. So do 0, false and none in any other column.
_NEUTRAL = {
    **dict.fromkeys(("alpha", "forw", "batch", "groups", "d", "t"), ("", "1", "1.0")),
    **dict.fromkeys(("direction", "dir", "pass"), ("", "f", "fwd", "forward", "fprop")),
    "mode": ("", "conv"),
}
_OF_THE_PROBLEM = re.compile(
    r"\b(?:activation|act|alpha|beta|batch|dilation|direction|dir|epilogue|fused|fusion|group|groups|grouped|layout"
    r"|order|pad|padding|pass|precision|quant|scale|sparse|sparsity|stride|strides|trans|transpose|transposed)\b"
)
_OF_NO_CONSEQUENCE = re.compile(
    r"time|flop|byte|band|speed|perf|latenc|err|iter|warm|repeat|solution|solidx|kernel ?name|instance|split ?k"
    r"|\b(?:[mun]?s|µs|sec|seconds|[kmgt]i?b|[gt]bps|bw|[gt]?ops|cycles|ratio|score|cost|percent|share|weight|priority"
    r"|count|calls|num|occurrences|freq|frequency|id|idx|index|no|nr|number|row|line|rank|unnamed|run|year|version"
    r"|name|layer|model|note|notes|comment|label|source|gpu|device|best|ok|verified|status|result"
    r"|compute type|scale type|rotating|flush|wgm|lde|stride e|p|q|ho|wo|oh|ow|out h|out w)\b"
)


def ignored_columns(rows: Iterable[Row], allowed: Collection[str]) -> list[str]:
    """Returns the titles of the columns that are not read. Those in `allowed` are ignored whatever they hold."""
    ignored: dict[str, str] = {}
    for row in rows:
        for column in [x for x in row.titles if x not in KINDS[row.kind].columns and x not in allowed]:
            title = ignored[column] = row.titles[column]
            if _may_change_problem(column, title, row.cells.get(column, "").lower()):
                raise row.error(
                    column,
                    "that may change the problem, and tune does not read this column of a list of "
                    f"{row.kind}; use ck.tune on the real call, or pass --ignore {shown(title)}",
                )
    return list(map(shown, ignored.values()))


def _may_change_problem(column: str, title: str, value: str) -> bool:
    by_name = _judged_by_name(title)
    if by_name is False or value in _NEUTRAL.get(column, FALSE):
        return False
    return by_name or column in _NEUTRAL or value.isdigit() or value in TRUE or named_dtype(value) is not None


@functools.lru_cache(1024)
def _judged_by_name(title: str) -> bool | None:
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title[:80]))).lower()
    if _OF_THE_PROBLEM.search(words) and words not in ("scale type", "stride e"):
        return True
    return False if _OF_NO_CONSEQUENCE.search(words) or not words else None
