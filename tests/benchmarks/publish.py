"""Writes the tables of docs/performance.md and the charts, from the median of several runs.

A benchmark that the runs leave out keeps the figures that the page has. This needs no GPU.
"""

import argparse
import json
import re
import statistics
from pathlib import Path
from typing import NamedTuple

from matplotlib import pyplot

from tests.benchmarks.cases import AGAINST_LIBRARIES, OTHER_COMPARISONS, SINGLE_FIGURES

NAMED_PEERS = "CuPy", "PyTorch"  # each has a column, in the tables in which it takes part
FASTER, SLOWER = "#2f7d5b", "#c0392b"


class Comparison(NamedTuple):
    label: str
    microseconds: dict[str, float]  # ckcupy's and each peer's
    ratio: float

    @property
    def fastest_peer(self):
        return min((name for name in self.microseconds if name != "ckcupy"), key=self.microseconds.get)


def median(runs):
    """Returns the median of each number in some runs' figures, which are dictionaries that may be nested."""
    if not isinstance(runs[0], dict):
        return statistics.median(runs) if isinstance(runs[0], float | int) else runs[0]
    if odd := set().union(*runs) - set(runs[0]).intersection(*runs):
        raise SystemExit(f"some runs lack {', '.join(sorted(odd))}; a median needs each figure in every run")
    return {name: median([run[name] for run in runs]) for name in runs[0]}


def read_run(path):
    benchmarks = json.loads(path.read_bytes())["benchmarks"]
    return {each["name"].removeprefix("test_"): each["extra_info"] for each in benchmarks}


def take(figures, cases):
    """Removes the cases' figures from `figures`, and yields each with its label. A skipped benchmark has none."""
    for start, label in cases.items():
        if name := next((name for name in figures if name.startswith(start)), None):
            yield label, figures.pop(name)


def find_table(page, heading):
    """Matches the first table under a heading, as group 1."""
    return re.search(rf"^#+ {heading}\n(?:(?![|#]).*\n)*((?:\|.*\n)+)", page, re.MULTILINE)


def published_rows(page, heading):
    """Returns the cells of each row of a table, by the row's label and then by their column."""
    found = find_table(page, heading)
    header, _, *rows = (
        ([x.strip() for x in line.split("|")[1:-1]] for line in found[1].splitlines()) if found else ((), ())
    )
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def published_comparison(cells):
    time, peer = cells["Fastest peer"].split(" ", 1)
    times = {peer: time} | {name: cells.get(name) for name in ("ckcupy", *NAMED_PEERS) if name != peer}  # it wins a tie
    microseconds = {name: float(text.replace(",", "")) for name, text in times.items() if text}
    return Comparison(cells["Case"], microseconds, float(cells["Ratio"]))


def comparisons(figures, sections, page):
    """Returns the rows of each section that has any, from the runs or else from the page."""
    found = {}
    for heading, cases in sections.items():
        rows = {label: published_comparison(cells) for label, cells in published_rows(page, heading).items()}
        rows |= {label: Comparison(label, new["microseconds"], new["ratio"]) for label, new in take(figures, cases)}
        found[heading] = [rows[label] for label in cases.values() if label in rows]
    return {heading: rows for heading, rows in found.items() if rows}


def single_figures(figures, cases, old):
    rows = {label: cells["Result"] for label, cells in old.items()}
    rows |= {label: form.format_map(new) for (label, form), new in take(figures, cases)}
    return markdown(["Case", "Result"], [[label, rows[label]] for label, _ in cases.values() if label in rows])


def markdown(header, rows):
    lines = [f"| {' | '.join(cells)} |\n" for cells in (header, *rows)]
    return "".join([lines[0], "|-" * len(header) + "|\n", *lines[1:]])


def table(rows):
    def time(row, name):
        value = row.microseconds.get(name)
        return "" if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.1f}"

    peers = [name for name in NAMED_PEERS if any(name in row.microseconds and name != row.fastest_peer for row in rows)]
    return markdown(
        ["Case", "ckcupy", *peers, "Fastest peer", "Ratio"],
        [
            [
                row.label,
                *(time(row, name) for name in ("ckcupy", *peers)),
                f"{time(row, row.fastest_peer)} {row.fastest_peer}",
                f"{row.ratio:.2f}",
            ]
            for row in rows
        ],
    )


def with_tables(page, tables):
    """Replaces the first table under each heading."""
    for heading, text in tables.items():
        if not (found := find_table(page, heading)):
            raise SystemExit(f"the page has no table under the heading {heading!r}; add both")
        page = page[: found.start(1)] + text + page[found.end(1) :]
    return page


def sweep_table(families):
    def cells(ratios):
        counts = len(ratios), *(sum(ratio < limit for ratio in ratios) for limit in (0.8, 0.6))
        return *map(str, counts), f"{min(ratios):.2f}", f"{statistics.geometric_mean(ratios):.2f}"

    rows = [[family, *cells([row.ratio for row in rows])] for family, rows in families.items()]
    return markdown(["Family", "Problems", "Under 0.8", "Under 0.6", "Least ratio", "Geometric mean"], rows)


def sweep_comparisons(sweep):
    return {
        family: [Comparison(name, {}, theirs / ours) for name, (ours, theirs) in cases.items()]
        for family, cases in sweep["families"].items()
    }


def draw(sections, card, path, peer="The fastest peer"):
    """Draws a dot for every case, and names the slowest and the fastest of each section."""
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ckcupy"})
    figure, axes = pyplot.subplots(figsize=(9, 1.2 + 0.36 * len(sections)), layout="constrained")
    for line, rows in enumerate(sections.values()):
        ratios = [row.ratio for row in rows]
        axes.scatter(ratios, [line] * len(rows), c=[FASTER if ratio >= 1 else SLOWER for ratio in ratios], alpha=0.6)
        for pick, side, offset in ((min, "right", -7), (max, "left", 7)) if rows else ():
            text = f"{pick(ratios):.2f}"
            axes.annotate(text, (pick(ratios), line), (offset, 0), textcoords="offset points", ha=side, va="center")
    ratios = [row.ratio for rows in sections.values() for row in rows]
    slower, middle = sum(ratio < 1 for ratio in ratios), statistics.median(ratios)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.2g}")
    axes.set_yticks(range(len(sections)), sections)
    axes.set(
        title=f"{len(ratios)} cases: ckcupy is slower in {slower}, and the median ratio is {middle:.2f}",
        xlabel=f"{peer}'s time ÷ ckcupy's, on {card}",
        xlim=(min(0.7, *ratios) / 1.5, max(ratios) * 1.5),
        ylim=(len(sections) - 0.5, -0.5),
    )
    axes.axvline(1, color="black", linewidth=0.8, zorder=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
    pyplot.close(figure)


def draw_programs(rows, card, path):
    """Draws a bar for each whole program."""
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ckcupy"})
    figure, axes = pyplot.subplots(figsize=(9, 1.0 + 0.36 * len(rows)), layout="constrained")
    ratios = [row.ratio for row in rows]
    bars = axes.barh([row.label for row in rows], ratios, color=[FASTER if x >= 1 else SLOWER for x in ratios])
    axes.bar_label(bars, [f"{row.ratio:.2f} ({row.fastest_peer})" for row in rows], padding=4)
    axes.set(xlabel=f"The fastest peer's time ÷ ckcupy's, on {card}", xlim=(0, max(ratios) * 1.45))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
    pyplot.close(figure)


def publish(runs, docs):
    runs = list(map(read_run, runs))
    sweeps = [run.pop("sweep") for run in runs if "sweep" in run]  # whose seeds may differ, so the last one is shown
    figures = median(runs)
    card = next(found["card"] for found in figures.values() if "card" in found)
    page = (path := docs / "performance.md").read_text(encoding="utf-8")
    charted, others = (comparisons(figures, sections, page) for sections in (AGAINST_LIBRARIES, OTHER_COMPARISONS))
    tables = {heading: table(rows) for heading, rows in (charted | others).items()}
    for heading, cases in SINGLE_FIGURES.items():
        tables[heading] = single_figures(figures, cases, published_rows(page, heading))
    if sweeps:
        tables["Random problems"] = sweep_table(families := sweep_comparisons(sweeps[-1]))
        draw(families, card, docs / "sweep.svg", "Eager PyTorch")
    if figures:
        raise SystemExit(f"cases.py has no label for {', '.join(figures)}; every benchmark is published")
    path.write_text(with_tables(page, tables), encoding="utf-8")
    draw(charted, card, docs / "speedups.svg")
    draw_programs(charted["Whole programs"], card, docs / "programs.svg")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.benchmarks.publish", description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="the files that --benchmark-json wrote")
    publish(parser.parse_args().runs, Path(__file__).parents[2] / "docs")
