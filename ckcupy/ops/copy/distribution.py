"""Shows which lane of which wave moves each element of a block tile."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

_CELL_WIDTH, _CELL_HEIGHT = 44, 16


@dataclass(frozen=True, eq=False)
class Distribution:
    """Arrays of the block tile's shape. It prints as a table, and a notebook shows it as a picture.

    Attributes:
        wave: The wave of the block that moves the element.
        lane: Its lane.
        access: Which of that lane's accesses in a step it is part of.
    """

    wave: NDArray[Any]
    lane: NDArray[Any]
    access: NDArray[Any]

    def __str__(self) -> str:
        rows, columns = self.lane.shape
        table = [["", *map(str, range(columns))]]
        table += [[str(row), *(self._label(row, column) for column in range(columns))] for row in range(rows)]
        width = max(len(cell) for line in table for cell in line)
        return "\n".join(
            ["wave:lane for each row and column", *(" ".join(x.rjust(width) for x in line) for line in table)]
        )

    def svg(self) -> str:
        """Returns the picture, in which each lane has a hue and each wave a shade."""
        rows, columns = self.lane.shape
        cells = "".join(self._cell(row, column) for row in range(rows) for column in range(columns))
        size = f'width="{columns * _CELL_WIDTH}" height="{rows * _CELL_HEIGHT}"'
        return f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-size="11" text-anchor="middle">{cells}</svg>'

    _repr_svg_ = svg

    def _label(self, row: int, column: int) -> str:
        return f"{self.wave[row, column]}:{self.lane[row, column]}"

    def _cell(self, row: int, column: int) -> str:
        x, y = column * _CELL_WIDTH, row * _CELL_HEIGHT
        colour = f"hsl({self.lane[row, column] * 137 % 360},70%,{85 - self.wave[row, column] % 4 * 8}%)"
        return (
            f'<rect x="{x}" y="{y}" width="{_CELL_WIDTH}" height="{_CELL_HEIGHT}" fill="{colour}" stroke="white"/>'
            f'<text x="{x + _CELL_WIDTH // 2}" y="{y + _CELL_HEIGHT - 4}">{self._label(row, column)}</text>'
        )
