"""Where a table's header lies among the first rows of a sheet or text file, and its names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from headrace.formats.base import FileError, unused_name

HEAD_ROWS = 100
_BODY_ROWS = 20
_MOST_TITLES = 50

Cells = Sequence[str | None]

_FIGURE = re.compile(
    r"(?P<year>(?:19|20)\d\d)"
    r"|(?P<date>\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:[T ].*)?|\d+:\d\d(?::[\d.]+)?)"
    r"|(?P<number>[-+]?[$€£]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?%?|#[A-Z/0]+[!?]|#N/A)"
)
_UNIT = re.compile(
    r"[(\[]\D{1,20}[)\]]|[$€£¥%°]\S{0,5}|usd|eur|gbp|chf|[mk]?g|[mck]?m|m?[ls]|k?wh?|pcs|units"
    r"|seconds|minutes|hours|days|years|percent",
    re.IGNORECASE,
)


def figure_kind(cell: str) -> str | None:
    """'year', 'date' or 'number' for a cell that is data rather than a word."""
    match = _FIGURE.fullmatch(cell.strip())
    return match.lastgroup if match else None


@dataclass(frozen=True)
class Row:
    number: int
    cells: Cells

    @cached_property
    def filled(self) -> dict[int, str]:
        return {at: cell for at, cell in enumerate(self.cells) if cell and not cell.isspace()}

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
        return any(figure_kind(cell) == "number" for cell in self.filled.values())


@dataclass(frozen=True)
class Header:
    rows: tuple[int, ...]
    """The numbers of the rows that give the names; none if the table has no header."""
    end: int
    """Data lies below this row."""
    notices: tuple[str, ...] = ()


def column_kind(rows: Sequence[Row], at: int) -> str | None:
    """The kind of figure that most of a column's cells are."""
    kinds = [figure_kind(row.filled[at]) for row in rows if at in row.filled]
    figures = [kind for kind in kinds if kind]
    return max(sorted(set(figures)), key=figures.count) if 2 * len(figures) > len(kinds) else None


def find_header(head: Sequence[Row], stated: tuple[int, int] | None) -> Header:
    """The header that `header_row` states, or else the one that the first rows show."""
    rows = [row for row in head if row.filled]
    if stated:
        span = tuple(row.number for row in rows if stated[0] <= row.number <= stated[1])
        if stated[0] and not span:
            raise FileError(f"Row {stated[0]}, which 'header_row' names, is blank or absent.")
        return Header(span, stated[1])
    if not rows:
        raise FileError("It has no header and no rows: it is blank.")
    at = _count_titles(rows)
    top, *body = rows[at : at + _BODY_ROWS]
    if _is_data(top, body):
        notice = f"Row {top.number} is data, so the columns are numbered. Else set 'header_row'."
        return Header((), top.number - 1, (notice,))
    names = [top]
    if at and _is_group_row(rows[at - 1], top, body):
        names.insert(0, rows[at - 1])
    elif body and _is_group_row(top, body[0], body[1:]):
        names.append(body.pop(0))
    lowest = names[-1].filled
    if names[0].filled.keys() <= lowest.keys() and len(set(lowest.values())) == len(lowest):
        del names[:-1]
    notices = []
    end = names[-1].number
    if names != [rows[0]]:
        where = f"row {end}" if len(names) == 1 else f"rows {names[0].number}-{end}"
        notices.append(f"The header was found in {where}. If it is elsewhere, set 'header_row'.")
    if body and body[0].number == end + 1 and _is_units(body[0], body[1:]):
        end += 1
        notices.append(
            f"Row {end} was passed over as part of the header. If it is data, set 'header_row'."
        )
    return Header(tuple(row.number for row in names), end, tuple(notices))


def column_names(header: Sequence[Row], width: int) -> list[str | None]:
    """A unique name for each column that has one. A group's label reaches to the next label."""
    labels: list[list[str]] = [[] for _ in range(width)]
    for row in header:
        group = None
        for at, above in enumerate(labels):
            named_below = row is not header[-1] and at in header[-1].filled
            group = row.filled.get(at) or (group if named_below else None)
            if group and (label := " ".join(group.split())) not in above[-1:]:
                above.append(label)
    names = [" ".join(parts) or None for parts in labels]
    taken = set(filter(None, names))
    seen = set()
    for at, name in enumerate(names):
        if name and name in seen:
            names[at] = numbered = unused_name(name, taken)
            taken.add(numbered)
        seen.add(name)
    return names


def _count_titles(rows: Sequence[Row]) -> int:
    """How many rows lie above the header. In doubt, none: a title that is read is not lost."""
    if len(rows[0].filled) == max(len(row.cells) for row in rows) and not _is_remark(rows[0]):
        return 0
    titles = 0
    for at, row in enumerate(rows[1:_MOST_TITLES], 1):
        surely_names = bool(_named_figures(row, rows[at + 1 : at + _BODY_ROWS]))
        if not _is_remark(row) and all(
            _is_title(title, row, surely_names, gap=row.number - title.number > at - above)
            for above, title in enumerate(rows[:at])
        ):
            titles = at
    return titles


def _is_title(title: Row, header: Row, surely_names: bool, gap: bool) -> bool:
    cells, names = len(title.filled), len(header.filled)
    if _is_remark(title):
        return cells == 1 or surely_names or (cells < names and not header.has_numbers)
    if cells == 1 < names:
        # A lone cell at the right, as in ",total", is a header whose first name is blank.
        leads = min(title.filled) <= min(header.filled) or names > 2
        reads_as_title = " " in title.first and not header.is_spaced and not header.has_numbers
        return gap or (leads and (surely_names or reads_as_title))
    if 2 * cells <= names:
        return surely_names or (gap and not header.has_numbers)
    return cells < names and surely_names and gap


def _is_remark(row: Row) -> bool:
    is_label = row.first.endswith(":") and len(row.filled) <= 2
    return is_label or row.first.startswith(("# ", "##", "//", "```"))


def _named_figures(row: Row, body: Sequence[Row]) -> set[int]:
    """The columns of figures above which the row has something else, as a header would."""
    if row.has_numbers:
        return set()
    kinds = {at: figure_kind(cell) for at, cell in row.filled.items() if not _is_missing(cell)}
    return {at for at, kind in kinds.items() if column_kind(body, at) not in (None, kind)}


def _is_missing(cell: str) -> bool:
    return cell.strip().lower() in ("-", "--", ".", "..", "?", "na", "n/a", "nan", "null", "none")


def _is_group_row(upper: Row, lower: Row, body: Sequence[Row]) -> bool:
    if lower.number > upper.number + 1 or _is_remark(upper) or list(upper.filled) == [0]:
        return False
    gaps = lower.filled.keys() - upper.filled.keys()
    named = _named_figures(lower, body) if gaps else set()
    return bool(named) and (max(gaps) > min(upper.filled) or bool(named & gaps))


def _is_units(row: Row, body: Sequence[Row]) -> bool:
    """Or the line of dashes that sqlcmd puts below its header."""
    cells = row.filled.items()
    if all(re.fullmatch("--+", cell.strip()) for _, cell in cells):
        return len(cells) == len(row.cells)
    return all(_UNIT.fullmatch(cell.strip()) and column_kind(body, at) for at, cell in cells)


def _is_data(row: Row, body: Sequence[Row]) -> bool:
    """Whether a first row is like the rows below it, so that the table has no header."""
    kinds = {at: figure_kind(cell) for at, cell in row.filled.items() if not _is_missing(cell)}
    if not any(kinds.values()):
        return False
    below = {at: kind for at in kinds if (kind := column_kind(body, at))}
    if row.has_numbers:  # so a year above other numbers is one more number
        alike = all(kinds[at] for at in below)
    else:
        alike = bool(below) and all(kinds[at] == kind for at, kind in below.items())
    if alike and all(kinds.values()):
        return True
    if alike and below:
        raise FileError(
            f"Row {row.number} has figures like the rows below it, so it may be data or names. "
            f"Set 'header_row' to {row.number} if it is the header, or to 0 if there is none."
        )
    return False
