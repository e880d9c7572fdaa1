"""Reads a table of whole numbers from a CSV file, as a spreadsheet or a person may have saved it."""

import csv
import io
import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from ckcupy.cli.command import UsageError

MAX_BYTES = 10**7
_DELIMITERS = ",;\t|"
_COMMENT = r"#(?![A-Z/0#]+[!?]?$)"  # and not a spreadsheet's error, such as #REF!
_DECIMAL = r"[+-]?\d{1,18}(?![.,]\d{3}$)(?:[.,]\d{1,18})?(?:[eE][+-]?\d{1,2})?"  # 1,024 could be read two ways


class Row(NamedTuple):
    place: str  # for messages
    cells: dict[str, str]

    def number(self, column: str, least: int, default: int | None = None) -> int:
        if default is not None and not self.cells.get(column):
            return default
        return self._whole(column, self.cells.get(column, ""), least)

    def numbers(self, column: str, least: int) -> tuple[int, ...]:
        """Several in one cell, as in `64x4x280` or `0 1 2`."""
        words = re.split(r"\s*[xX×,;]\s*|\s+", self.cells.get(column, "").strip("()[]"))
        return tuple(self._whole(column, word, least) for word in words)

    def _whole(self, column: str, text: str, least: int) -> int:
        value = Decimal(text.replace(",", ".")) if re.fullmatch(_DECIMAL, text) else None
        if value is None or value != int(value) or value < least:
            found = repr(self.cells[column]) if self.cells.get(column) else "empty"
            raise UsageError(f"{self.place}: {column} is {found}; write whole numbers from {least} up, in digits alone")
        return int(value)


def read_table(path: Path, kinds: Mapping[str, Collection[str]]) -> tuple[str, list[Row]]:
    """The kind whose columns the header has, and the rows below it. Titles above it, and empty rows, are skipped."""
    lines = _lines(path)
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            header = [re.sub(r"[\s-]+", "_", cell.strip(" \t\r\n\xa0\"'")).lower() for cell in line.split(delimiter)]
            if kind := next((kind for kind, columns in kinds.items() if set(columns) <= set(header)), None):
                return kind, _rows(path, header, lines, number + 1, delimiter)
    wanted = "; or ".join(f"{', '.join(columns)} for {kind}" for kind, columns in kinds.items())
    raise UsageError(f"{path} has no header; a row must name the columns {wanted}")


def _lines(path: Path) -> list[str]:
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is larger than {MAX_BYTES // 10**6} MB; split it")
    try:
        return list(io.StringIO(path.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text ({error}); save it as CSV UTF-8") from None


def _rows(path: Path, header: list[str], lines: list[str], first: int, delimiter: str) -> list[Row]:
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UsageError(f"{path}, row {first}: two columns are named {repeated[0]}; rename one")
    reader, rows = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True), []
    try:
        for record in reader:
            cells, place = [cell.strip() for cell in record], f"{path}, row {first + reader.line_num}"
            if not any(cells) or re.match(_COMMENT, cells[0]):
                continue
            if any(cells[len(header) :]):
                raise UsageError(f"{place} has {len(cells)} cells, but the header has {len(header)}")
            rows.append(Row(place, dict(zip(header, cells, strict=False))))
    except csv.Error as error:
        raise UsageError(f"{path}, row {first + reader.line_num}: {error}") from None
    if not rows:
        raise UsageError(f"{path} has no rows below its header")
    return rows
