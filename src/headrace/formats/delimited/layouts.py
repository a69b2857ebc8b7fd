"""What the first lines of a text file show: its dialect, its header and its width."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from headrace.formats.areas import Area
from headrace.formats.base import ReadOptions
from headrace.formats.delimited.dialects import Dialect, find_dialect
from headrace.formats.headers import HEAD_ROWS, Header, find_header
from headrace.formats.rows import Row

_GLANCE_LINES = 6
_NO_DELIMITER = "\x1f"
_LINE_END = re.compile(rb"\r\n?|\n")


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    header: Header
    head: list[Row]

    @property
    def names(self) -> list[Row]:
        return [row for row in self.head if row.number in self.header.rows]

    @property
    def body(self) -> list[Row]:
        return [row for row in self.head if row.number > self.header.end]

    def width(self, top: int) -> int:
        """The header's number of fields, give or take blank ones that end it or all the rows."""
        rows = [row for row in self.body if row.number >= top and any(row.cells)]
        usual = Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else 0
        if not self.names:
            return usual or 1
        stated = max(len(row.cells) for row in self.names)
        if usual > stated:
            trailing = all(
                len(row.cells) > stated and not any(row.cells[stated:]) for row in rows[:5]
            )
            return usual if trailing else stated
        return usual if max(max(row.filled) for row in self.names) < usual else stated


def lines_needed(options: ReadOptions, area: Area) -> int:
    return max(area.top, *(options.header_row or (0,))) + HEAD_ROWS


def line_start(block: bytes, line: int) -> int:
    """Where a line starts, counting from 1; the end of the block if it has fewer."""
    if line == 1:
        return 0
    ends = (end for number, end in enumerate(_LINE_END.finditer(block), 2) if number == line)
    return next((end.end() for end in ends), len(block))


def find_layout(block: bytes, options: ReadOptions, area: Area) -> Layout:
    # With thousands of small files, studying a hundred lines of each would be most of the work.
    if not options.header_row and not options.range:
        text = block[: line_start(block, _GLANCE_LINES + 1)].decode()
        dialect, head = find_dialect(text, options)
        if (
            head
            and len(head[0].filled) > 2
            and {len(row.cells) for row in head} == {len(head[0].filled)}
        ):
            return _layout(text, dialect, head, options, area)
    text = block[: line_start(block, lines_needed(options, area))].decode()
    return _layout(text, *find_dialect(text, options), options, area)


def within(rows: Sequence[Row], area: Area) -> Sequence[Row]:
    return rows if area == Area() else [Row(row.number, row.cells[area.columns]) for row in rows]


def _layout(
    text: str, dialect: Dialect, head: list[Row], options: ReadOptions, area: Area
) -> Layout:
    in_area = [row for row in head if options.header_row or area.top <= row.number <= area.bottom]
    header = find_header(within(in_area, area), options.header_row)
    layout = Layout(dialect, header, head)
    if not layout.names:
        return layout
    names = layout.names[-1]
    if len(names.cells) == 1 and not options.delimiter:
        if any(len(row.cells) > 1 for row in layout.body):
            notice = "The header has one name, so each line is one value. Else set 'delimiter'."
            header = replace(header, notices=(*header.notices, notice))
        dialect = replace(dialect, delimiter=_NO_DELIMITER)
    elif names.is_spaced:
        dialect = replace(dialect, padded=True)
    else:
        return layout
    return Layout(dialect, header, dialect.head(text))
