"""Notes and totals below a table. In doubt a row is data, since a row passed over is lost."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

from headrace.formats.rows import Row, column_kind, figure_kind

TAIL_ROWS = 100

_NOTE = re.compile(
    r"(?:(?:foot)?notes?|(?:data )?sources?|quelle|legend|disclaimer)\s*\d*\s*(?::|$)"
    r"|(?:generated|exported|printed|created|prepared|last updated)(?: on| at| by|:)"
    r"|(?:total |number of )?(?:rows?|records?)(?: count)?\s*[:=]"
    r"|\(?[\d,]+ (?:rows?|records?|row\(s\))(?: affected| selected| exported)?\)?\.?$"
    r"|\W*end of (?:file|report|data)\W*$|page \d+ of \d+|completion time:|©|[*#†]+ |```",
    re.IGNORECASE,
)
_TOTAL = re.compile(
    r"(?:(?:grand |overall )?totals?|sum|summe|gesamt(?:ergebnis)?|totale?|totaal)\s*:?",
    re.IGNORECASE,
)

# All of a column's cells above the given row, or None where they are no longer at hand.
CellsAbove = Callable[[int, Row], list[str] | None]


def find_footer(tail: Sequence[Row], cells_above: CellsAbove) -> tuple[int | None, list[str]]:
    """The number of the first row that is not data, if there is one, and what to tell the user."""
    rows = [row for row in tail if row.filled]
    notices = []
    end = _notes_start(rows)
    if end < len(rows):
        notices.append(f"{_span(rows[end:])} passed over as notes. To include notes, set 'range'.")
    if end > 1 and _TOTAL.fullmatch(rows[end - 1].first):
        last = rows[end - 1]
        if _is_total(last, rows[: end - 1], cells_above):
            end -= 1
            notices.append(f"{_span([last])} passed over as totals. To read it, set 'range'.")
        else:
            notices.append(f"{_span([last])} read as data. If it holds totals, set 'range'.")
    return (rows[end].number if end < len(rows) else None), notices


def is_plainly_data(row: Row) -> bool:
    return bool(row.filled) and not _may_be_note(row) and not _TOTAL.fullmatch(row.first)


def _notes_start(rows: Sequence[Row]) -> int:
    start = len(rows)
    while start and _may_be_note(rows[start - 1]):
        start -= 1
    table = rows[:start]
    if not table:
        return len(rows)
    for at, row in enumerate(rows[start:], start):
        column = min(row.filled)
        after_gap = row.number > rows[at - 1].number + 1
        words = len(row.first.split()) if not figure_kind(row.first) else 0
        leads = column <= min(table[-1].filled)
        if column_kind(table, column) and leads:
            unlike_data = words >= (2 if after_gap else 4)
        else:
            longest = max(len(above.filled.get(column, "").split()) for above in table)
            unlike_data = after_gap and leads and words >= max(5, 2 * longest)
        # One row of data among them, such as a lone key, makes all of them data.
        if (unlike_data or (leads and _NOTE.match(row.first))) and not any(
            figure_kind(below.first) for below in rows[at:]
        ):
            return at
    return len(rows)


def _may_be_note(row: Row) -> bool:
    if len(row.cells) == 1:
        return not figure_kind(row.first)
    is_labelled = len(row.filled) == 2 and row.first.endswith(":")
    return len(row.filled) == 1 or is_labelled or (row.is_spaced and bool(_NOTE.match(row.first)))


def _is_total(row: Row, table: Sequence[Row], cells_above: CellsAbove) -> bool:
    """A company may be called Total, so the label alone does not decide."""
    label, *figures = row.filled
    if not all(figure_kind(row.filled[at]) for at in figures):
        return False
    if column_kind(table, label):
        return True
    return any(_adds_up(cells_above(at, row), row.filled[at]) for at in figures)


def _adds_up(cells: list[str] | None, total: str) -> bool:
    figures = [cell for cell in cells or () if figure_kind(cell)]
    for mark in ".," if len(figures) > 1 else "":
        try:
            *parts, whole = (
                float(re.sub(rf"[^-\d{mark}]", "", cell).replace(mark, "."))
                for cell in (*figures, total)
            )
        except ValueError:
            continue
        if whole and math.isclose(math.fsum(parts), whole, rel_tol=1e-9, abs_tol=0.011):
            return True
    return False


def _span(rows: Sequence[Row]) -> str:
    first, last = rows[0].number, rows[-1].number
    return f"Row {first} was" if first == last else f"Rows {first}-{last} were"
