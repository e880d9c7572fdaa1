"""Reads the files of PyTorch's TunableOp, which have no header, as rows of a table of BLAS products."""

import re
from pathlib import Path

from ckcupy.cli.command import UsageError
from ckcupy.cli.lists.table import Line, Row

_ANY_OPERATION = re.compile(r'"?\w+TunableOp_')
_PRODUCT = re.compile(
    r"Gemm(?P<bias>AndBias)?(?:StridedBatched)?TunableOp_(?P<dtype>\w+)_[NT]{2}\W+"
    r"(?P<transa>[nt])(?P<transb>[nt])_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_B_(?P<batch>\d+))?"
    r"(?:_ld_(?P<lda>\d+)_(?P<ldb>\d+)_(?P<ldc>\d+))?(?!\w)"
)


def read_tunable_ops(path: Path, lines: list[Line]) -> list[Row]:
    """Returns nothing for a file of another kind."""
    rows = []
    for number, line in lines:
        if not _ANY_OPERATION.match(line):
            continue
        place, found = f"{path}, row {number}", _PRODUCT.match(line.lstrip('"'))
        if not found:
            raise UsageError(f"{place}: {line[:80]!r} is no plain, batched or biased product; delete the line")
        rows.append(Row("products", place, {**found.groupdict(""), "bias": "1" if found["bias"] else ""}, {}))
    return rows
