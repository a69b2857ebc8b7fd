"""The example's invented sources: JSON files in a landing folder, and a SQLite database."""

import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from headrace.scaffold import SAMPLE

_AN_HOUR = 3600


def write_sample_data(root: Path) -> None:
    """Once only: after that the data is the user's to change."""
    data = root / "data"
    if (database := data / "hr.sqlite").exists():
        return
    earlier = time.time() - _AN_HOUR
    for original in SAMPLE.glob("*/*.json"):
        copy = data / original.relative_to(SAMPLE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, copy)
        # A load would wait to see whether so new a file is still being written.
        os.utime(copy, (earlier, earlier))
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript((SAMPLE / "hr.sql").read_text(encoding="utf-8"))
