"""The header of a project's config table, for rows that are to be pasted under it."""

import csv
from pathlib import Path

from headrace.config.reader import as_column_name
from headrace.config.tables import FOLDER


def load_table_header(root: Path, table: str) -> tuple[list[str], str]:
    """The column names of ``tables`` or ``files`` in order, and their separator.

    There are no names if the file is absent or blank.
    """
    for file in (root / FOLDER).iterdir():
        if file.name.lower() == f"{table}.csv":
            # A header is ASCII, in whichever encoding the file was saved.
            text = file.read_bytes().replace(b"\0", b"").decode("ascii", "ignore")
            for line in text.splitlines():
                for separator in ",;\t|":
                    cells = next(csv.reader([line], delimiter=separator), [])
                    if {"name", "connection"} <= set(names := list(map(as_column_name, cells))):
                        return names, separator
    return [], ","
