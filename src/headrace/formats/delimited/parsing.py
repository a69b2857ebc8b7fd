"""Blocks of delimited text as grids.

Arrow parses a block in which every quote and row is regular. It forgives bad quotes by joining
rows and dropping characters, so any other block goes through Python's strict parser.
"""

from __future__ import annotations

import csv
import io
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from headrace.formats.base import FileError, Reject
from headrace.formats.delimited.dialects import Dialect
from headrace.formats.grids import Grid, Numbers

_QUOTE, _LINE_FEED = ord('"'), ord("\n")
_END_OF_DOS_FILE = "\x1a"
_BAD_QUOTE = "A quote is not closed, or one inside a value is not doubled."


@dataclass
class Parsed:
    grid: Grid
    next_line: int
    rest: bytes
    """The start of a record that the next block ends."""
    rejects: list[Reject] = field(default_factory=list)
    """Their rows are in the grid as far as they fit, since they may prove to be notes."""
    cut_short: int | None = None
    """The file's last line, if it lacks both fields and a line end."""


class Parser:
    def __init__(self, dialect: Dialect, width: int) -> None:
        self._dialect = dialect
        self._width = width
        self._names = [str(at) for at in range(width)]

    def parse(self, block: bytes, first_line: int, *, last: bool) -> Parsed:
        """Parse a block that starts with a record and, unless it is the last, ends with a line."""
        delimiter = self._dialect.delimiter
        simple = self._dialect == Dialect(delimiter) and len(delimiter.encode()) == 1
        parsed = self._parse_regular(block, first_line, last) if simple and block else None
        return parsed or self._parse_any(block, first_line, last)

    def _parse_regular(self, block: bytes, first_line: int, last: bool) -> Parsed | None:
        if last and not block.endswith(b"\n"):
            block += b"\n"
        codes = np.frombuffer(block, np.uint8)
        line_ends = np.flatnonzero(codes == _LINE_FEED)
        # For each record, the index in `line_ends` of the one that ends it.
        record_ends = np.arange(len(line_ends))
        if b'"' in block:
            quotes = np.flatnonzero(codes == _QUOTE)
            if not (last and len(quotes) % 2) and self._quotes_are_regular(codes, quotes):
                record_ends = np.flatnonzero(np.searchsorted(quotes, line_ends) % 2 == 0)
            elif not self._other_quotes_are_inches(block):
                return None
        if not len(record_ends):
            return None
        size = int(line_ends[record_ends[-1]]) + 1
        try:
            batch = self._by_arrow(memoryview(block)[:size])
        except pa.ArrowInvalid:
            return None
        if len(batch) != len(record_ends):  # some lines end in a lone carriage return
            return None
        lines = first_line + np.concatenate([[0], record_ends + 1])
        return Parsed(Grid(batch.columns, lines[:-1]), int(lines[-1]), block[size:])

    def _by_arrow(self, records: memoryview) -> pa.RecordBatch:
        """As one block, which Arrow need not search for line ends within quotes."""
        return arrow_csv.open_csv(
            pa.BufferReader(records),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(records) + 1, column_names=self._names
            ),
            arrow_csv.ParseOptions(delimiter=self._dialect.delimiter, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(self._names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        ).read_next_batch()

    def _quotes_are_regular(self, codes: np.ndarray, quotes: Numbers) -> bool:
        """Whether each quote opens a field, closes one, or is half of a doubled quote."""
        is_border = np.zeros(256, bool)
        is_border[list(b'"\r\n' + self._dialect.delimiter.encode())] = True
        # Before the first byte, index -1 finds the block's final line end.
        before, after = codes[quotes[::2] - 1], codes.take(quotes[1::2] + 1, mode="wrap")
        return bool(is_border[before].all() and is_border[after].all())

    def _other_quotes_are_inches(self, block: bytes) -> bool:
        """Whether records are single lines, and stray quotes lie within values, as in 5" pipe."""
        ends = rf"\x{ord(self._dialect.delimiter):02x}\r\n"
        fields = rf'^(?:(?:"(?:[^"\r\n]|"")*"|[^"{ends}][^{ends}]*|)[{ends}])*$'
        return bool(pc.match_substring_regex(pa.scalar(block), fields).as_py())

    def _parse_any(self, block: bytes, first_line: int, last: bool) -> Parsed:
        text = block.decode().rstrip(_END_OF_DOS_FILE) if last else block.decode()
        is_unended = last and not text.endswith(("\n", "\r"))
        rows = _Rows(io.StringIO(text, newline="").readlines(), first_line, self._width)
        while (start := rows.used) < len(rows.lines):
            try:
                remaining = map(rows.lines.__getitem__, range(start, len(rows.lines)))
                for used, fields in self._dialect.split(remaining, strict=True):
                    rows.take(fields, start + used)
            except csv.Error as error:
                if "unexpected end of data" in str(error):
                    if not last:
                        break
                    if is_unended:
                        raise FileError(
                            f"Line {first_line + rows.used}: A quote opens and the file ends "
                            "before it closes. It is probably truncated: have it delivered again."
                        ) from None
                rows.take_unquoted(self._dialect.delimiter)
        return Parsed(
            Grid.of_rows(rows.cells, rows.numbers, self._width),
            first_line + rows.used,
            "".join(rows.lines[rows.used :]).encode(),
            rows.rejects,
            rows.numbers[-1] if is_unended and rows.last_is_short else None,
        )


class _Rows:
    """The rows made so far from a block's lines."""

    def __init__(self, lines: list[str], first_line: int, width: int) -> None:
        self.lines = lines
        self._first_line, self._width = first_line, width
        self.used = 0
        self.cells: list[list[str | None]] = []
        self.numbers: list[int] = []
        self.rejects: list[Reject] = []
        self.last_is_short = False

    def take(self, fields: list[str], end: int, fault: str | None = None) -> None:
        number = self._first_line + self.used
        self.last_is_short = len(fields) < self._width
        if len(fields) != self._width:
            if any(map(str.strip, fields)):
                count = f"{len(fields)} field{'s' * (len(fields) != 1)}"
                fault = fault or f"It has {count} where the table has {self._width}."
            fields = (fields + [""] * self._width)[: self._width]
        if fault:
            self.rejects.append(
                Reject(number, fault, "".join(self.lines[self.used : end]).rstrip())
            )
        self.cells.append([field or None for field in fields])
        self.numbers.append(number)
        self.used = end

    def take_unquoted(self, delimiter: str) -> None:
        """Programs that never quote, such as bcp, write a value's own quotes as they are."""
        line = self.lines[self.used]
        fields = line.rstrip("\r\n").split(delimiter)
        paired = not any(field.count('"') % 2 for field in fields) and '\\"' not in line
        self.take(fields, self.used + 1, None if paired else _BAD_QUOTE)
