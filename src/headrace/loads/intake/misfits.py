"""Finds the rows that hold a value which its declared type cannot."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from headrace.loads.intake.layout import Slot

_LONGEST_QUOTE = 60


def misfits(
    slots: Sequence[Slot], arrays: Sequence[pa.Array], most: int
) -> Iterator[tuple[int, str]]:
    """Each such row's place and the reason: all of them, or else at least `most`."""
    for slot, values in zip(slots, arrays, strict=False):
        expected = slot.expectation
        if expected and expected.is_declared and (bad := expected.misfits(values, most)):
            wanted = f"format {expected.format}" if expected.format else f"type {expected.type}"
            for place in pc.indices_nonzero(pc.is_in(values, pa.array(bad))).to_pylist():
                value = values[place].as_py()[:_LONGEST_QUOTE]
                yield (
                    place,
                    (
                        f"column '{slot.source_name}' holds {value!r}, which does not fit its "
                        f"{wanted}. In columns.csv, change that or add the value to null_values."
                    ),
                )
