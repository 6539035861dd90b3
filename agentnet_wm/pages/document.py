"""What a report is made of, and its form as plain text. Every string in it is text, which each medium escapes."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise

from tabulate import tabulate

from agentnet_wm.core.counts import NOT_RECORDED_TEXT
from agentnet_wm.core.text import for_terminal

_WIDTH, _ROWS, _CELL = 110, 12, 70
_LETTER, _GAP = 7.8, 6  # pixels: a digit of a wide font at a chart's size, and the room between two labels


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    labels: int = 1
    """How many columns at the left hold words. The others hold numbers."""
    whole: bool = False
    """Whether even the terminal shows every row, and a page shows them with no scrolling."""


@dataclass(frozen=True)
class Points:
    items: Sequence[str]


@dataclass(frozen=True)
class Chart:
    """Stacked columns. The terminal leaves it out."""

    title: str
    labels: Sequence[str]
    series: Mapping[str, Sequence[int]]

    @property
    def totals(self) -> list[int]:
        return [sum(column) for column in zip(*self.series.values(), strict=True)]

    @property
    def ticks(self) -> range:
        """Up to four round numbers for the axis, above 0."""
        top = max(self.totals, default=0)
        step = next(step for power in count() for each in (1, 2, 5) if top // (step := each * 10**power) <= 4)
        return range(step, top + 1, step)

    def labels_at(self, width: int) -> list[tuple[float, str]]:
        """As many evenly spaced labels as fit whole in so many pixels, each with its middle as a share of those."""
        for every in range(1, len(self.labels) + 1):
            placed = [self._placed(place, self.labels[place], width) for place in range(0, len(self.labels), every)]
            if _are_apart(placed, width):
                return placed
        return []

    def totals_at(self, width: int) -> list[tuple[float, str, int]]:
        """The same for the columns' totals, with their values. If they do not all fit, only the largest is given."""
        totals = {place: total for place, total in enumerate(self.totals) if total}
        if not _are_apart([self._placed(place, shown(max(self.totals)), width) for place in (0, 1)], width):
            totals = dict([max(totals.items(), key=lambda each: each[1])]) if totals else {}
        return [(*self._placed(place, shown(total), width), total) for place, total in totals.items()]

    def _placed(self, place: int, text: str, width: int) -> tuple[float, str]:
        half = len(text) * _LETTER / 2 / width
        return min(max((place + 0.5) / len(self.labels), half), 1 - half), text


def _are_apart(placed: Sequence[tuple[float, str]], width: int) -> bool:
    return all(
        (right - left) * width >= (len(one) + len(other)) * _LETTER / 2 + _GAP
        for (left, one), (right, other) in pairwise(placed)
    )


@dataclass(frozen=True)
class Grid:
    """Cells that each have a state and a few words. The terminal leaves it out."""

    title: str
    cells: Mapping[tuple[str, str], tuple[str, str]]
    """By row and column."""


ReportBlock = str | Table | Points | Chart | Grid


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[ReportBlock]


def histogram(title: str, values: Mapping[str, Iterable[int]], most: int = 24) -> Chart:
    """`values` are whole numbers from 0, by series."""
    lists = {name: list(found) for name, found in values.items()}
    top = max((value for found in lists.values() for value in found), default=-1)
    width = top // most + 1 or 1
    starts = range(0, top + 1, width)
    series = {
        name: [sum(start <= value < start + width for value in found) for start in starts]
        for name, found in lists.items()
    }
    return Chart(title, [str(start) if width == 1 else f"{start}-{start + width - 1}" for start in starts], series)


def shown(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.1f}"
    return NOT_RECORDED_TEXT if value is None else str(value)


def as_text(sections: Iterable[Section]) -> str:
    pieces = []
    for section in sections:
        title = for_terminal(section.title)
        pieces += [
            f"\n{title}\n{'=' * min(len(title), _WIDTH)}",
            *(text for block in section.blocks for text in _texts(block)),
        ]
    return "\n\n".join(pieces).strip()


def _texts(block: ReportBlock) -> Iterator[str]:
    if isinstance(block, str):
        yield _wrapped(block)
    elif isinstance(block, Points) and block.items:
        yield "\n".join(_wrapped(item, "- ") for item in block.items)
    elif isinstance(block, Table) and block.rows:
        rows = [[_cell(value) for value in row] for row in (block.rows if block.whole else block.rows[:_ROWS])]
        alignment = ["left" if place < block.labels else "right" for place in range(len(block.headers))]
        table = tabulate(rows, list(map(_cell, block.headers)), disable_numparse=True, colalign=alignment)
        more = len(block.rows) - len(rows)
        yield f"{table}\n... and {more:,} more, which --json has." if more else table


def _wrapped(text: str, mark: str = "") -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, mark, " " * len(mark), break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(for_terminal(text))


def _cell(value: object) -> str:
    text = for_terminal(shown(value))
    return text if len(text) <= _CELL else f"{text[: _CELL - 3]}..."
