"""Reads the rows of a CSV file, as a spreadsheet, a benchmark or a person may have saved it."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple, TypeVar

from ckcupy.cli.command import UsageError

MAX_BYTES, MAX_LINES, MAX_COLUMNS, MAX_CELLS = 10**7, 5000, 200, 100_000
FALSE, TRUE = ("", "0", "0.0", "false", "no", "none", "off"), ("1", "1.0", "true", "yes", "on")

_DELIMITERS = ",;\t|"
_COMMENT = re.compile(r"#(?![A-Z/0#]+[!?]?$)")  # and not a spreadsheet's error, such as #REF!
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum:", re.IGNORECASE)
_CELLS_THAT_MAY_SAY_TOTAL = 16
_LOG_PREFIX = re.compile(r"\[\d+\]:?")  # before each header in a log of hipblaslt-bench
_DECIMAL = re.compile(r"[+-]?\d{1,18}(?![.,]\d{3}$)(?:[.,]\d{1,18})?(?:[eE][+-]?\d{1,2})?")  # 1,024 has two readings

T = TypeVar("T")
Kinds = Mapping[str, Collection[str]]  # the columns that each kind of table must have
Line = tuple[int, str]  # its number, and its text


class Row(NamedTuple):
    """The cells are found by `plain` names. Of a column with several names, the first that has a value counts."""

    kind: str
    place: str  # for messages
    cells: dict[str, str]
    titles: Mapping[str, str]  # the columns' names as they were written

    def find(self, *columns: str) -> str | None:
        return next(filter(self.cells.get, columns), None)

    def number(self, *columns: str, least: int = 1, default: int | None = None) -> int:
        column = self.find(*columns)
        if column is None and default is not None:
            return default
        return self._whole(column or columns[0], self.cells.get(column or "", ""), least)

    def numbers(self, column: str, least: int) -> tuple[int, ...]:
        """Reads several numbers from one cell, as in `64x4x280` or `0 1 2`."""
        words = re.split(r"[xX×,; ]+", " ".join(self.cells.get(column, "").strip("()[], ").split()), maxsplit=64)
        return tuple(self._whole(column, word, least) for word in words)

    def flag(self, *columns: str) -> bool:
        column = self.find(*columns)
        if column and self.cells[column].lower() not in FALSE + TRUE:
            raise self.error(column, "write 0 or 1, or false or true")
        return column is not None and self.cells[column].lower() in TRUE

    def error(self, column: str, advice: str) -> UsageError:
        found = repr(self.cells[column][:80]) if self.cells.get(column) else "empty"
        return UsageError(f"{self.place}: {shown(self.titles.get(column, column))} is {found}; {advice}")

    def _whole(self, column: str, text: str, least: int) -> int:
        if len(text) < 18 and text.isdecimal() and int(text) >= least:
            return int(text)
        value = Decimal(text.replace(",", ".")) if _DECIMAL.fullmatch(text) else None
        if value is None or value != int(value) or value < least:
            raise self.error(column, f"write whole numbers from {least} up, in digits alone")
        return int(value)


class _Header(NamedTuple):
    kind: str
    delimiter: str


def plain(name: str) -> str:
    """Returns a column's name in lower case, with no spaces, quotes, hyphens or underscores."""
    name = name.lower()
    if name == "d_type":  # the type of hipBLASLt's result, D, and not the `dtype` of all arrays
        return name
    for character in " \xa0\"'-_":
        name = name.replace(character, "")
    return name


def shown(name: str) -> str:
    return name if name.isidentifier() and len(name) <= 80 else repr(name[:80])


def read_lines(path: Path) -> list[str]:
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is larger than {MAX_BYTES // 10**6} MB; split it")
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text ({error}); save it as CSV UTF-8") from None


def distinct_lines(path: Path, lines: list[str]) -> list[Line]:
    """Returns each line's first occurrence. A repeat could only name the same problem again."""
    found, number = [], 0
    for line in _within_limit(path, filter(None, dict.fromkeys(lines))):
        number = lines.index(line, number) + 1
        found.append((number, line))
    return found


def read_table(path: Path, lines: list[str], kinds: Kinds) -> list[Row]:
    """Returns the rows below each header. Titles, empty rows, comments and totals are skipped."""
    numbered = distinct_lines(path, lines)
    headers = {line: header for _, line in numbered if (header := _header(line, kinds))}
    if not headers:
        wanted = "; or ".join(f"{', '.join(columns)} for {kind}" for kind, columns in kinds.items())
        raise UsageError(f"{path} has no header; a row must name the columns {wanted}")
    if len(headers) > 1 or any(line.count('"') % 2 for _, line in numbered):  # a repeat may then mean something else
        numbered = _within_limit(path, itertools.compress(enumerate(lines, 1), lines))
    starts = [place for place, (_, line) in enumerate(numbered) if line in headers]
    tables = (numbered[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True))
    rows = [row for table in tables for row in _rows(path, headers[table[0][1]], table)]
    if not rows:
        raise UsageError(f"{path} has no rows below its header")
    return rows


def _within_limit(path: Path, lines: Iterator[T]) -> list[T]:
    taken = list(itertools.islice(lines, MAX_LINES + 1))
    if len(taken) > MAX_LINES:
        raise UsageError(f"{path} has more than {MAX_LINES} lines; split it")
    return taken


def _header(line: str, kinds: Kinds) -> _Header | None:
    names = plain(_LOG_PREFIX.sub("", line, count=1))
    for delimiter in filter(names.__contains__, _DELIMITERS):
        columns = set((names if delimiter == "\t" else names.replace("\t", "")).split(delimiter))
        if kind := next((kind for kind, needed in kinds.items() if columns.issuperset(needed)), None):
            return _Header(kind, delimiter)
    return None


def _rows(path: Path, header: _Header, table: Sequence[Line]) -> Iterator[Row]:
    (number, first), *body = table
    if (first.count(header.delimiter) + 1) * len(body) > MAX_CELLS:
        raise UsageError(f"{path} has more than {MAX_CELLS} cells; split it, or delete columns")
    is_log = bool(_LOG_PREFIX.match(first.lstrip()))
    records = _records(path, [(number, _LOG_PREFIX.sub("", first, count=1))], header.delimiter)
    [(place, names)] = records
    titles = _titles(place, names := list(map(str.strip, names)))
    for count, (place, record) in enumerate(_records(path, body, header.delimiter)):
        if not "".join(record).strip() or _COMMENT.match(record[0].strip()):
            continue
        if is_log and count and len(record) != len(names):  # a line of the log between two results
            continue
        if "".join(record[len(names) :]).strip():
            raise UsageError(f"{place} has {len(record)} cells, but the header has {len(names)}")
        first_cells = map(str.strip, itertools.islice(filter(None, record), _CELLS_THAT_MAY_SAY_TOTAL))
        if not any(map(_TOTAL.fullmatch, first_cells)):
            cells = dict(zip(titles, map(str.strip, itertools.compress(record, names)), strict=False))
            yield Row(header.kind, place, cells, titles)


def _records(path: Path, lines: Sequence[Line], delimiter: str) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader((f"{line}\n" for _, line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for record in reader:
            yield f"{path}, row {lines[reader.line_num - 1][0]}", record
    except csv.Error as error:
        raise UsageError(f"{path}, row {lines[reader.line_num - 1][0]}: {error}") from None


def _titles(place: str, names: list[str]) -> dict[str, str]:
    """Returns the title of each column that has one, by its plain name."""
    titles: dict[str, str] = {}
    for title in filter(None, names):
        if len(titles) == MAX_COLUMNS:
            raise UsageError(f"{place} names more than {MAX_COLUMNS} columns; keep those that describe the problems")
        if (name := plain(title)) in titles:
            raise UsageError(f"{place}: two columns are named {shown(titles[name])}; rename one")
        titles[name] = title.strip("\"'")
    return titles
