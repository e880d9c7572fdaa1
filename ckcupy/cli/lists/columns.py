"""Decides whether a column that is not read may be ignored. One that could change the problem may not."""

import functools
import itertools
import re
from collections.abc import Collection, Iterable

from ckcupy.cli.lists.problems import DTYPE_NAMES, KINDS
from ckcupy.cli.lists.table import FALSE, TRUE, Row, shown

# With these values, a column says that the problem is the plain one. So do 0, false and none in any other column.
_NEUTRAL = {
    **dict.fromkeys(("alpha", "forw", "batch", "groups", "d", "t"), ("", "1", "1.0")),
    **dict.fromkeys(("direction", "dir", "pass"), ("", "f", "fwd", "forward", "fprop")),
    "mode": ("", "conv"),
}
_SETTING = re.compile(
    rf"\d+|{'|'.join(map(re.escape, TRUE))}|(?:[a-z]+\.)?(?:{'|'.join(DTYPE_NAMES)})(?:_r)?", re.IGNORECASE
)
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
    for (kind, titles), group in itertools.groupby(rows, key=lambda row: (row.kind, row.titles)):
        table, unread = list(group), {x: titles[x] for x in titles if x not in KINDS[kind].columns and x not in allowed}
        for column, title in unread.items():
            if _judged_by_name(title) is not False:
                _check_values(table, column, title)
        ignored |= unread
    return list(map(shown, ignored.values()))


def _check_values(table: list[Row], column: str, title: str) -> None:
    """Refuses an unknown column that holds what a problem is made of: sizes, flags or types."""
    values = [row.cells.get(column, "") for row in table]
    is_suspect = _judged_by_name(title) or column in _NEUTRAL
    for value in dict.fromkeys(values if is_suspect else filter(_SETTING.fullmatch, values)):
        if value.lower() not in _NEUTRAL.get(column, FALSE):
            row = table[values.index(value)]
            raise row.error(
                column,
                f"that may change the problem, and tune does not read this column of a list of {row.kind}; "
                f"use ck.tune on the real call, or pass --ignore {shown(title)}",
            )


@functools.lru_cache(1024)
def _judged_by_name(title: str) -> bool | None:
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title[:80]))).lower()
    if _OF_THE_PROBLEM.search(words) and words not in ("scale type", "stride e"):
        return True
    return False if _OF_NO_CONSEQUENCE.search(words) or not words else None
