"""Read a delimited text file, a block at a time."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from headrace.formats.areas import Area
from headrace.formats.base import FileError, OnReject, Part, ReadOptions
from headrace.formats.decoding import Text, whole_lines
from headrace.formats.delimited.layouts import find_layout, line_start, lines_needed, within
from headrace.formats.delimited.parsing import Parsed, Parser
from headrace.formats.grids import Grid, Table
from headrace.formats.limits import MAX_RECORD_BYTES, MEGABYTE, check_columns, check_record_size

BLOCK_BYTES = 4 * MEGABYTE


def read(path: Path, options: ReadOptions, on_reject: OnReject) -> Iterator[Part]:
    text = Text(path, options.encoding)
    area = Area.parse(options.range)
    blocks = whole_lines(text.blocks(BLOCK_BYTES))
    first, is_only = _with_lines(blocks, lines_needed(options, area))
    layout = find_layout(first, options, area)
    width = layout.width(area.top)
    check_columns(width)
    if area.left >= width:
        raise FileError(f"There is nothing in {options.range}.")
    parser = Parser(layout.dialect, width)
    names, taken = within(layout.names, area), len(range(width)[area.columns])
    table = Table(names, taken, layout.dialect.decimal_mark, options.tidy)
    top = max(layout.header.end + 1, area.top)
    # Where no row of data has been seen, the header is parsed again to find its end.
    line = next((row.number for row in layout.body if row.number >= top), 1)
    rest, notices = b"", list(layout.header.notices)
    for block, last in chain([(first[line_start(first, line) :], is_only)], blocks):
        parsed = parser.parse(rest + block, line, last=last)
        line, rest = parsed.next_line, parsed.rest
        check_record_size(len(rest), f"Line {line}")
        grid = Grid(parsed.grid.columns[area.columns], parsed.grid.numbers)
        grid = grid.between(top, area.bottom)
        if last and options.tidy and not area.has_bottom:
            footer, footer_notices = grid.footer(whole=is_only)
            grid = grid.between(top, footer - 1) if footer else grid
            notices += footer_notices
        grid = _without_rejects(grid, parsed, on_reject)
        if last or line > area.bottom:
            yield table.part(grid, [*notices, *text.notices])
            return
        yield table.part(grid)


def _with_lines(blocks: Iterator[tuple[bytes, bool]], count: int) -> tuple[bytes, bool]:
    """Enough blocks for so many lines, and whether they are the whole file."""
    text, is_all = next(blocks)
    while not is_all and line_start(text, count) == len(text) < MAX_RECORD_BYTES:
        more, is_all = next(blocks)
        text += more
    return text, is_all


def _without_rejects(grid: Grid, parsed: Parsed, on_reject: OnReject) -> Grid:
    if not parsed.rejects:
        return grid
    in_table = set(grid.numbers.tolist())
    for reject in parsed.rejects:
        if reject.line not in in_table:
            continue
        if reject.line == parsed.cut_short:
            raise FileError(
                f"Line {reject.line}: {reject.reason} The file ends there without a line break, "
                "so it is probably truncated: have it delivered again."
            )
        on_reject(reject)
    return grid.where(~np.isin(grid.numbers, [reject.line for reject in parsed.rejects]))
