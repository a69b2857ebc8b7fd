"""Where a table's header lies among the first rows of a sheet or text file, and its names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from headrace.formats.base import FileError, unused_name
from headrace.formats.rows import Row, column_kind, named_figures
from headrace.formats.titles import BODY_ROWS, count_titles, is_remark

HEAD_ROWS = 100

_UNIT = re.compile(
    r"[(\[]\D{1,20}[)\]]|[$€£¥%°]\S{0,5}|usd|eur|gbp|chf|[mk]?g|[mck]?m|m?[ls]|k?wh?|pcs|units"
    r"|seconds|minutes|hours|days|years|percent",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Header:
    rows: tuple[int, ...]
    """The numbers of the rows that give the names; none if the table has no header."""
    end: int
    """Data lies below this row."""
    notices: tuple[str, ...] = ()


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
    at = count_titles(rows)
    top, *body = rows[at : at + BODY_ROWS]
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


def _is_group_row(upper: Row, lower: Row, body: Sequence[Row]) -> bool:
    if lower.number > upper.number + 1 or is_remark(upper) or list(upper.filled) == [0]:
        return False
    gaps = lower.filled.keys() - upper.filled.keys()
    named = named_figures(lower, body) if gaps else set()
    return bool(named) and (max(gaps) > min(upper.filled) or bool(named & gaps))


def _is_units(row: Row, body: Sequence[Row]) -> bool:
    """Or the line of dashes that sqlcmd puts below its header."""
    cells = row.filled.items()
    if all(re.fullmatch("--+", cell.strip()) for _, cell in cells):
        return len(cells) == len(row.cells)
    return all(_UNIT.fullmatch(cell.strip()) and column_kind(body, at) for at, cell in cells)


def _is_data(row: Row, body: Sequence[Row]) -> bool:
    """Whether a first row is like the rows below it, so that the table has no header."""
    kinds = row.kinds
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
