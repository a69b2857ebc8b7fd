"""Several sheets, or several files of a zip, read one after another as one table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow.compute as pc

from headrace.formats.base import FileError, Part


class Series:
    def __init__(self, member: str) -> None:
        self._member = member
        self._last_record = 0
        self._names: set[str] = set()

    def continued(self, parts: Iterable[Part], notices: tuple[str, ...] = ()) -> Iterator[Part]:
        """One member's parts, with their records numbered on from the members before it."""
        offset = self._last_record
        names: set[str] = set()
        for part in parts:
            if offset or notices:
                records = pc.add(part.records, offset)
                part = replace(part, records=records, notices=notices + part.notices)
                notices = ()
            if not part.path:
                names.update(column.name.casefold() for column in part.columns)
                if len(part.records):
                    self._last_record = part.records[-1].as_py()
            yield part
        if 2 * len(names & self._names) <= min(len(names), len(self._names)) != 0:
            raise FileError(
                f"This {self._member} has other columns than the one before it, so they are not "
                f"one table. Give each {self._member} a load of its own."
            )
        self._names |= names
