"""Which rows an incremental load must read, so that none that ties or commits late is missed.

The order of the three reads matters. The mark comes first, then the open transactions, then the
rows: a write below the mark has by then either committed, and is read, or was seen to be open,
and holds back the start of the next window.
"""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime, timedelta
from decimal import Decimal

from headrace.columns import Column
from headrace.control.table import utc_now
from headrace.control.watermarks import Watermark
from headrace.databases.base import Activity, Selection
from headrace.errors import HeadraceError
from headrace.loads.tables import marks
from headrace.loads.tables.source import TableSource
from headrace.sql import Name, Sql

_MARKS_REMEMBERED = 50
_SECONDS_TO_OUTWAIT_WRITERS = 1.0


@dataclass
class Detail:
    """What a run leaves for the next, beside the mark. Digests say whether rows have changed."""

    window_digest: str | None = None
    keys_digest: str | None = None
    earlier_digest: str | None = None
    """Of the rows before the window, for a text mark, which gives no distance to look back."""
    history: list[tuple[float, str]] = field(default_factory=list)
    """When each recent mark was seen, to place a transaction that has been open since."""
    next_key: int | None = None
    """Where an unfinished first load goes on."""

    @classmethod
    def of(cls, state: Watermark | None) -> Detail:
        stored = json.loads(state.detail or "{}") if state else {}
        return cls(**{f.name: stored[f.name] for f in fields(cls) if f.name in stored})

    @property
    def text(self) -> str:
        return json.dumps(asdict(self))


@dataclass
class Window:
    rows: Selection
    read_from: str | None
    mark: str | None
    resume_from: str | None
    detail: Detail
    keys_changed: bool

    def state(self, source: TableSource) -> Watermark:
        name, detail = source.progress_name, self.detail.text
        return Watermark(source.load.name, name, self.mark, self.resume_from, detail, utc_now())


class Windows:
    def __init__(self, source: TableSource, selection: Selection, column: Column) -> None:
        self._source, self._database, self._column = source, source.database, column
        self._selection = selection
        start = source.context.project.config.starting_mark(source.load.name)
        self.start = None
        if start:
            given = start.resolve(source.context.scope).start_after
            self.start = marks.fitted(column, given, f"{start.origin.file}: start_after")
        self.all_rows = selection.where(self._beyond(">", self.start))
        """Every row that the load is meant to hold."""

    def between(self, first: str | None, last: str | None) -> Selection:
        bounds = ((">=", first, "--from"), ("<=", last, "--to"))
        return self._selection.where(
            *(
                self._compare(operator, marks.fitted(self._column, mark, option))
                for operator, mark, option in bounds
                if mark is not None
            )
        )

    def next(self, state: Watermark | None) -> Window | None:
        """None when nothing has changed since that state was stored."""
        before, mark, seen_at = Detail.of(state), self.greatest_mark(), time.time()
        keys = self._keys_digest()
        floor = state.resume_from if state else None
        if before.earlier_digest and before.earlier_digest != self._earlier_digest(floor):
            floor = None
        elif state and not state.was_reset and (mark, keys) == (state.mark, before.keys_digest):
            if before.window_digest and before.window_digest == self._window_digest(floor):
                return None
        elif floor and (mark is None or marks.is_before(mark, floor, self._column)):
            floor = None  # the source was restored or renumbered, so new rows may lie anywhere

        detail = Detail(keys_digest=keys, history=before.history)
        resume_from = None if mark is None else self._resume_from(mark, seen_at, detail)
        detail.window_digest = self._window_digest(resume_from)
        if floor and not (resume_from and marks.is_before(floor, resume_from, self._column)):
            floor = resume_from
        rows = self.all_rows.where(self._beyond(">=", floor))
        if state and state.was_reset and state.mark is not None:
            floor = marks.fitted(self._column, state.mark, "The mark given to reset")
            rows = self._selection.where(self._beyond(">", floor))
            detail.window_digest = None  # the look-back has not been read
        keys_changed = self._source.load.deletes == "flag" and (
            not keys or keys != before.keys_digest
        )
        return Window(rows, floor, mark, resume_from, detail, keys_changed)

    def greatest_mark(self) -> str | None:
        """A row stamped in the future still loads, but does not move the mark."""
        dialect = self._database.dialect
        greatest = dialect.mark_of(self._column, f"max({dialect.quote(self._column.name)})")
        mark = marks.spell(self._database.fetch(self.all_rows.sql(greatest))[0][0])
        if mark and (limit := marks.latest_believable(self._column, mark)):
            believable = self.all_rows.where(self._compare("<=", limit))
            mark = marks.spell(self._database.fetch(believable.sql(greatest))[0][0])
        return mark

    def _resume_from(self, mark: str, seen_at: float, detail: Detail) -> str | None:
        activity, lookback = self._database.activity(self._column), self._source.load.lookback
        place = marks.position(mark, self._column)
        if activity.committed_below:
            return min(mark, activity.committed_below, key=Decimal)
        if isinstance(place, datetime) and (not lookback or isinstance(lookback, timedelta)):
            behind = marks.DEFAULT_TIME_LOOKBACK if lookback is None else lookback or timedelta()
            behind += activity.open_for or timedelta()
            return marks.time_behind(self._column, place, behind, activity.clock)
        if isinstance(place, Decimal) and (not lookback or isinstance(lookback, int)):
            count = marks.DEFAULT_NUMBER_LOOKBACK if lookback is None else lookback or 0
            safe = self._mark_before_writers(mark, seen_at, activity, detail)
            # Never below zero from above it, which an unsigned column could not bind.
            floor = None if safe is None else Decimal(safe) - count
            return None if floor is None or floor < 0 <= place else marks.spell(floor)
        if not lookback:
            detail.earlier_digest = self._earlier_digest(mark)
            return mark
        raise HeadraceError(
            f"lookback does not suit {self._column.name}, whose mark is '{mark}'. Give a duration "
            "for a time, a number for a number, and none for text."
        )

    def _mark_before_writers(
        self, mark: str, seen_at: float, activity: Activity, detail: Detail
    ) -> str | None:
        """The last mark seen before the oldest open transaction began, if any was."""
        history = [*detail.history, (seen_at, mark)]
        while True:
            opened_at = time.time() - (activity.open_for or timedelta()).total_seconds()
            older = [entry for entry in history if entry[0] <= opened_at]
            if older or time.time() > opened_at + _SECONDS_TO_OUTWAIT_WRITERS:
                break
            # A moment's wait for brief writers spares the next run from reading every row.
            self._source.context.stop.sleep(0.05)
            activity = self._database.activity(self._column)
        detail.history = older[-1:] + history[len(older) :][-_MARKS_REMEMBERED:]
        return min(older[-1][1], mark, key=Decimal) if older else None

    def _window_digest(self, floor: str | None) -> str | None:
        return self._digest(self.all_rows.where(self._beyond(">=", floor)), self._selection.columns)

    def _earlier_digest(self, floor: str | None) -> str | None:
        earlier = self.all_rows.where(self._compare("<", floor or ""))
        digest = self._digest(earlier, self._selection.columns)
        return digest or str(self._database.fetch(earlier.sql("count(*)"))[0][0])

    def _keys_digest(self) -> str | None:
        if self._source.load.deletes != "flag":
            return None
        return self._digest(self._source.keys(), self._source.keys().columns)

    def _digest(self, rows: Selection, columns: Sequence[Column]) -> str | None:
        if (checksum := self._database.dialect.checksum(columns)) is None:
            return None
        totals = [
            str(total) for total in self._database.fetch(rows.sql(f"count(*), {checksum}"))[0]
        ]
        load = self._source.load
        settings = (
            columns,
            load.lookback,
            self._source.context.project.config.rules_for(load.name),
        )
        return hashlib.sha256(repr((totals, settings)).encode()).hexdigest()[:32]

    def _beyond(self, operator: str, mark: str | None) -> Sql | None:
        """A row with no mark could have come at any time, so every window holds it."""
        if mark is None:
            return None
        return Sql(self._compare(operator, mark), " or ", Name(self._column.name), " is null")

    def _compare(self, operator: str, mark: str) -> Sql:
        return self._database.dialect.compare_mark(self._column, operator, mark)
