"""Single rows of text cells, and the little that finding a table needs to know of their values."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

Cells = Sequence[str | None]

_FIGURE = re.compile(
    r"(?P<year>(?:19|20)\d\d)"
    r"|(?P<date>\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:[T ].*)?|\d+:\d\d(?::[\d.]+)?)"
    r"|(?P<number>[-+]?[$€£]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?%?|#[A-Z/0]+[!?]|#N/A)"
)
_MISSING = ("-", "--", ".", "..", "?", "na", "n/a", "nan", "null", "none")


@dataclass(frozen=True)
class Row:
    number: int
    cells: Cells

    @cached_property
    def filled(self) -> dict[int, str]:
        return {at: cell for at, cell in enumerate(self.cells) if cell and not cell.isspace()}

    @cached_property
    def kinds(self) -> dict[int, str | None]:
        """The kind of figure in each cell that has a value; None for words."""
        cells = self.filled.items()
        return {at: figure_kind(cell) for at, cell in cells if cell.strip().lower() not in _MISSING}

    @property
    def first(self) -> str:
        return next(iter(self.filled.values())).strip()

    @property
    def is_spaced(self) -> bool:
        """Whether a space starts each later cell, as when a sentence is split at its commas."""
        later = [cell for cell in self.cells[1:] if cell]
        return bool(later) and all(cell.startswith(" ") for cell in later)

    @property
    def has_numbers(self) -> bool:
        """Years and dates may be the names of columns; other numbers seldom are."""
        return "number" in self.kinds.values()


def figure_kind(cell: str) -> str | None:
    """'year', 'date' or 'number' for a cell that is data rather than a word."""
    match = _FIGURE.fullmatch(cell.strip())
    return match.lastgroup if match else None


def column_kind(rows: Sequence[Row], at: int) -> str | None:
    """The kind of figure that most of a column's values are."""
    kinds = [row.kinds[at] for row in rows if at in row.kinds]
    figures = [kind for kind in kinds if kind]
    return max(sorted(set(figures)), key=figures.count) if 2 * len(figures) > len(kinds) else None


def named_figures(row: Row, body: Sequence[Row]) -> set[int]:
    """The columns of figures above which the row has something else, as a header would."""
    if row.has_numbers:
        return set()
    return {at for at, kind in row.kinds.items() if column_kind(body, at) not in (None, kind)}
