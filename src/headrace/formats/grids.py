"""Rows of text cells, from a sheet or a text file, and their way to becoming a table's parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from headrace.formats.base import Part, text_columns, unused_name
from headrace.formats.footers import TAIL_ROWS, find_footer, is_plainly_data
from headrace.formats.headers import column_names
from headrace.formats.rows import Cells, Row

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Grid:
    columns: list[pa.Array]
    """Text, with null for a blank cell."""
    numbers: Numbers
    """Each row's line or sheet row, rising."""

    @classmethod
    def of_rows(cls, rows: Sequence[Cells], numbers: Sequence[int], width: int) -> Grid:
        columns = zip(*rows, strict=True) if rows else [()] * width
        arrays = [pa.array(column, pa.string()) for column in columns]
        return cls(arrays, np.array(numbers, np.int64))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> Grid:
        return Grid([column[rows] for column in self.columns], self.numbers[rows])

    def between(self, top: int, bottom: int) -> Grid:
        """The rows with these numbers and those between."""
        start, stop = np.searchsorted(self.numbers, [top, bottom + 1]).tolist()
        return self if stop - start == len(self) else self[start : max(start, stop)]

    def where(self, keep: NDArray[np.bool_]) -> Grid:
        if keep.all():
            return self
        mask = pa.array(keep)
        return Grid([column.filter(mask) for column in self.columns], self.numbers[keep])

    def rows(self) -> list[Row]:
        cells = zip(*(column.to_pylist() for column in self.columns), strict=True)
        return list(map(Row, self.numbers.tolist(), cells))

    def without_blank_rows(self) -> Grid:
        blank = np.ones(len(self), bool)
        for column in self.columns:
            spaces = pc.utf8_is_space(column)
            if not spaces.true_count and not spaces.null_count:
                return self
            blank &= spaces.fill_null(True).to_numpy(zero_copy_only=False)
            if not blank.any():
                return self
        return self.where(~blank)

    def footer(self, *, whole: bool) -> tuple[int | None, list[str]]:
        """Where notes or totals begin below these data rows, which are all or the last ones."""

        def cells_above(column: int, row: Row) -> list[str] | None:
            above = self.between(0, row.number - 1).columns[column]
            return above.drop_null().to_pylist() if whole else None

        # Most tables end in a row of data, which is cheaper to see than the whole tail.
        if len(self) and is_plainly_data(Row(0, [column[-1].as_py() for column in self.columns])):
            return None, []
        return find_footer(self[-TAIL_ROWS:].rows(), cells_above)


class Table:
    """Gives the grids below a header their names, less blank rows and repeats of the header."""

    def __init__(
        self, header: Sequence[Row], width: int, decimal_mark: str | None, tidy: bool
    ) -> None:
        self._tidy = tidy
        self._header = [row for row in header if row.filled and tidy]
        self._names = column_names(header, width)
        self._decimal_mark = decimal_mark

    def part(self, grid: Grid, notices: Sequence[str] = ()) -> Part:
        grid = grid.without_blank_rows()
        for row in self._header:
            grid = _without_repeats(grid, row)
        arrays = {}
        for at, (name, column) in enumerate(zip(self._names, grid.columns, strict=True)):
            if name or not self._tidy or column.null_count < len(column):
                arrays[name or unused_name(f"column_{at + 1}", self._names)] = column
        return Part(
            (),
            text_columns(arrays),
            pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays)),
            pa.array(grid.numbers),
            decimal_mark=self._decimal_mark,
            notices=tuple(notices),
        )


def _without_repeats(grid: Grid, header: Row) -> Grid:
    # The last name, because joined files leave a byte order mark before the first.
    at, name = max(header.filled.items())
    suspects = pc.is_in(grid.columns[at], pa.array([name, name.upper(), name.lower()], pa.string()))
    if not suspects.true_count:
        return grid
    keep = ~suspects.to_numpy(zero_copy_only=False)
    keep[~keep] = [_plain(row) != _plain(header) for row in grid.where(~keep).rows()]
    return grid.where(keep)


def _plain(row: Row) -> dict[int, str]:
    return {at: cell.strip('\ufeff" ').casefold() for at, cell in row.filled.items()}
