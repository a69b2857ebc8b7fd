"""Read a delimited text file, a block at a time."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from headrace.formats.areas import Area
from headrace.formats.base import OnReject, Part, ReadOptions
from headrace.formats.decoding import Text, whole_lines
from headrace.formats.delimited import dialects
from headrace.formats.delimited.dialects import NO_DELIMITER, Dialect
from headrace.formats.delimited.parsing import Parser
from headrace.formats.grids import Grid, Table
from headrace.formats.headers import HEAD_ROWS, Header, Row, find_header
from headrace.formats.limits import MAX_RECORD_BYTES, MEGABYTE, check_columns, check_record_size

BLOCK_BYTES = 4 * MEGABYTE


def read(path: Path, options: ReadOptions, on_reject: OnReject) -> Iterator[Part]:
    text = Text(path, options.encoding)
    area = Area.parse(options.range)
    blocks = whole_lines(text.blocks(BLOCK_BYTES))
    head_lines = max(area.top, *(options.header_row or (0,))) + HEAD_ROWS
    first, is_only = next(blocks)
    while not is_only and not _from_line(first, head_lines) and len(first) < MAX_RECORD_BYTES:
        more, is_only = next(blocks)
        first += more
    sample = first[: len(first) - len(_from_line(first, head_lines))].decode()
    dialect, head, header = _layout(sample, options, area)
    names = [row for row in head if row.number in header.rows]
    body = [row for row in head if row.number > header.end and row.number >= area.top]
    width = _width(names, body)
    check_columns(width)
    parser = Parser(dialect, width)
    table = Table(_within(names, area), len(range(width)[area.columns]), dialect.decimal_mark)
    # Parsing starts at the first row of data, or at the header's last if none has been seen.
    start = body[0].number if body else head[-1].number
    line, rest = start, b""
    notices = list(header.notices)
    for block, last in chain([(_from_line(first, start), is_only)], blocks):
        parsed = parser.parse(rest + block, line, last=last)
        line, rest = parsed.next_line, parsed.rest
        check_record_size(len(rest), f"Line {line}")
        grid = Grid(parsed.grid.columns[area.columns], parsed.grid.numbers)
        grid = grid.between(max(header.end + 1, area.top), area.bottom)
        if last and not area.has_bottom:
            footer, footer_notices = grid.footer(whole=is_only)
            grid = grid.between(0, footer - 1) if footer else grid
            notices += footer_notices
        if parsed.rejects:
            in_table = set(grid.numbers.tolist())
            for reject in parsed.rejects:
                if reject.line in in_table:
                    on_reject(reject)
            grid = grid.where(~np.isin(grid.numbers, [reject.line for reject in parsed.rejects]))
        last = last or line > area.bottom
        yield table.part(grid, [*notices, *text.notices] if last else ())
        if last:
            return


def _layout(text: str, options: ReadOptions, area: Area) -> tuple[Dialect, list[Row], Header]:
    """The file's dialect, its first rows, and the header among them."""
    dialect = dialects.find_dialect(text, options)
    head = dialect.head(text)
    in_area = [row for row in head if options.header_row or area.top <= row.number <= area.bottom]
    header = find_header(_within(in_area, area), options.header_row)
    names = [row for row in head if row.number in header.rows]
    if names and len(names[-1].cells) == 1 and not options.delimiter:
        if any(len(row.cells) > 1 for row in head if row.number > header.end):
            notice = "The header has one name, so each line is one value. Else set 'delimiter'."
            header = replace(header, notices=(*header.notices, notice))
        dialect = replace(dialect, delimiter=NO_DELIMITER)
    elif names and dialects.is_padded(names[-1]):
        dialect = replace(dialect, padded=True)
    else:
        return dialect, head, header
    return dialect, dialect.head(text), header


def _width(names: Sequence[Row], body: Sequence[Row]) -> int:
    """The header's number of fields, give or take blank ones that end it or all the rows."""
    rows = [row for row in body if row.filled]
    usual = Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else 0
    if not names:
        return usual or 1
    named = max(max(row.filled) for row in names) + 1
    stated = max(len(row.cells) for row in names)
    trailing = all(len(row.cells) == usual and max(row.filled) < stated for row in rows[:10])
    return usual if named <= usual and (usual <= stated or trailing) else stated


def _within(rows: Sequence[Row], area: Area) -> Sequence[Row]:
    return rows if area == Area() else [Row(row.number, row.cells[area.columns]) for row in rows]


def _from_line(block: bytes, line: int) -> bytes:
    """The text from the start of a line; none if there are fewer lines."""
    lines = re.split(rb"\r\n?|\n", block, maxsplit=line - 1) if line > 1 else [block]
    return lines[-1] if len(lines) == line else b""
