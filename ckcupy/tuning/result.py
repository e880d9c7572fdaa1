"""What `ck.tune` found, as a table or a plot."""

import html
from dataclasses import dataclass
from typing import Any

from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import DType
from ckcupy.tuning.trial import Measurement

_HEADINGS = "instance", "ms", "TFlops", "GB/s", "note"


@dataclass(frozen=True, repr=False)
class Tuning:
    """It prints as a table, and a notebook shows it as one.

    Attributes:
        best: The winner's name.
        default: The name of the cost model's choice.
        measurements: One for each instance, fastest first, and then those that were wrong or declined.
    """

    best: str
    default: str
    measurements: list[Measurement]
    problem: str
    device: str
    chip: Chip
    element: DType

    @property
    def title(self) -> str:
        return f"{self.problem}, on {self.device}"

    def measurement(self, instance: str) -> Measurement:
        return {each.instance: each for each in self.measurements}[instance]

    def plot(self) -> Any:
        """Returns a matplotlib figure of each instance's time, and of the winner under the card's measured roofline."""
        from ckcupy.tuning.plot import figure

        return figure(self)

    def __repr__(self) -> str:
        rows = [_HEADINGS, *self._rows()]
        width = max(len(row[0]) for row in rows)
        lines = [
            f"{name:<{width}} {ms:>10} {tflops:>10} {rate:>10}  {note}".rstrip()
            for name, ms, tflops, rate, note in rows
        ]
        return "\n".join([self._caption(), *lines])

    def _repr_html_(self) -> str:
        def line(cell: str, row: tuple[str, ...]) -> str:
            return f"<tr>{''.join(f'<{cell}>{html.escape(text)}</{cell}>' for text in row)}</tr>"

        body = "".join(line("td", row) for row in self._rows())
        return f"<table><caption>{html.escape(self._caption())}</caption>{line('th', _HEADINGS)}{body}</table>"

    def _caption(self) -> str:
        declined = sum(bool(each.declined) for each in self.measurements)
        return f"{self.title} ({declined} more declined)" if declined else self.title

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (x.instance, *(f"{figure:.4g}" for figure in (x.milliseconds, x.tflops, x.gb_per_s)), self._note(x))
            for x in self.measurements
            if not x.declined
        ]

    def _note(self, x: Measurement) -> str:
        notes = {"best": x.instance == self.best, "default": x.instance == self.default, "WRONG": x.wrong_elements}
        return ", ".join(note for note, applies in notes.items() if applies)


class Tunings(list[Tuning]):
    """One `Tuning` for each distinct kernel of a fused function, in order."""

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self))

    def _repr_html_(self) -> str:
        return "".join(each._repr_html_() for each in self)
