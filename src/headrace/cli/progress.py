"""Shows, on standard error, the work that is taking long and what it logs."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from headrace.runs.tasks import Watcher

if TYPE_CHECKING:
    from rich.table import Table

# Quick work gets no bar, and a quick run does not import the library that draws them.
LONG_SECONDS = 1.0
LINE_EVERY_SECONDS = 30.0


@dataclass
class _Running:
    since: float = field(default_factory=time.monotonic)
    rows: int = 0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.since

    def __str__(self) -> str:
        rows = f"{self.rows:,} rows read, {self.rows / self.seconds:,.0f}/s, " if self.rows else ""
        return f"{rows}{self.seconds:.0f}s"


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since the bars stand in for it while they show.
        print(record.getMessage(), file=sys.stderr)


class Progress(Watcher):
    """Bars on a terminal. In a log file, a line now and then."""

    def __init__(self) -> None:
        self._running: dict[str, _Running] = {}
        self._over = threading.Event()
        show = self._show_bars if sys.stderr.isatty() else self._show_lines
        self._display = threading.Thread(target=show, daemon=True)
        self._logs = _ToStandardError(logging.INFO)

    @contextmanager
    def busy(self, name: str) -> Iterator[None]:
        self._running[name] = _Running()
        try:
            yield
        finally:
            self._running.pop(name, None)

    def read(self, name: str, rows: int) -> None:
        if running := self._running.get(name):
            running.rows += rows

    def __enter__(self) -> Self:
        logger = logging.getLogger("headrace")
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
        logger.addHandler(self._logs)
        self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._display.join()
        logging.getLogger("headrace").removeHandler(self._logs)

    def _long_running(self) -> dict[str, _Running]:
        return {n: each for n, each in self._running.copy().items() if each.seconds > LONG_SECONDS}

    def _show_lines(self) -> None:
        while not self._over.wait(LINE_EVERY_SECONDS):
            for name, running in self._long_running().items():
                print(f"{name}: {running}", file=sys.stderr)

    def _show_bars(self) -> None:
        while not self._long_running():
            if self._over.wait(0.25):
                return
        from rich.console import Console
        from rich.live import Live

        with Live(console=Console(stderr=True), get_renderable=self._bars, transient=True):
            self._over.wait()

    def _bars(self) -> "Table":
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        grid = Table.grid(padding=(0, 2))
        for name, running in self._long_running().items():
            grid.add_row(Text(name), ProgressBar(total=None, width=24), Text(str(running)))
        return grid
