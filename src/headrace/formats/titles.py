"""Titles and details above a header. In doubt there are none, since a row passed over is lost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from headrace.formats.base import FileError
from headrace.formats.rows import Row, named_figures

BODY_ROWS = 20
_MOST_TITLES = 50


def count_titles(rows: Sequence[Row]) -> int:
    """How many of these rows, none of them blank, lie above the header."""
    if 1 < len(rows[0].filled) == max(len(row.cells) for row in rows) and not is_remark(rows[0]):
        return 0
    count = 0
    for at, row in enumerate(rows[1:_MOST_TITLES], 1):
        header = _Candidate(row, rows[at + 1 : at + BODY_ROWS])
        if not is_remark(row) and all(
            header.could_follow(title, gap=row.number - title.number > at - above)
            for above, title in enumerate(rows[:at])
        ):
            count = at
    if count and _is_table(rows[:count]):
        raise FileError(
            f"One table starts at row {rows[0].number} and another at row {rows[count].number}. "
            "Set 'header_row' or 'range' to the one to read."
        )
    return count


def is_remark(row: Row) -> bool:
    is_label = row.first.endswith(":") and len(row.filled) <= 2
    return is_label or row.first.startswith(("# ", "##", "//", "```"))


@dataclass
class _Candidate:
    row: Row
    body: Sequence[Row]

    @cached_property
    def names_figures(self) -> bool:
        return bool(named_figures(self.row, self.body))

    @cached_property
    def starts_wide_rows(self) -> bool:
        return 2 * sum(len(row.filled) > 1 for row in self.body) > len(self.body)

    def could_follow(self, title: Row, gap: bool) -> bool:
        """Whether this is a header and the other a title. `gap` is a blank row between them."""
        cells, names = len(title.filled), len(self.row.filled)
        if is_remark(title):
            return cells == 1 or self.names_figures or (cells < names and not self.row.has_numbers)
        if cells == 1:
            return not title.has_numbers and self._could_follow_lone(title, gap)
        if 2 * cells <= names:
            return self.names_figures or (gap and not self.row.has_numbers)
        return cells < names and gap and self.names_figures

    def _could_follow_lone(self, title: Row, gap: bool) -> bool:
        if len(self.row.filled) == 1:
            return gap and " " in title.first and self.names_figures
        if gap:
            return self.starts_wide_rows or self.names_figures or not self.body
        # A lone cell at the right, as in ",total", is a header whose first name is blank.
        if min(title.filled) > min(self.row.filled) and len(self.row.filled) == 2:
            return False
        is_wordy = not self.row.has_numbers and not self.row.is_spaced
        return self.names_figures or (is_wordy and self.starts_wide_rows)


def _is_table(rows: Sequence[Row]) -> bool:
    """Details such as 'Rows | 100' have a number here and there, and a table all the way down."""
    first, *body = rows
    if len(first.filled) < 2 or is_remark(first):
        return False
    columns = named_figures(first, body) if len(body) > 1 else named_figures(first, body) & {0}
    return any(all(row.kinds.get(at) == "number" for row in body) for at in columns)
