"""A lookup on a file connection."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

import pyarrow as pa

from headrace import formats
from headrace.config.rows import Origin
from headrace.config.work import DOCUMENT_FORMATS, LATEST, FileLoad
from headrace.errors import ConfigError, HeadraceError, suggest
from headrace.expressions import to_text
from headrace.loads.context import Context
from headrace.loads.files.folders import open_folder
from headrace.loads.files.matching import current_pattern
from headrace.loads.files.reading import read_options

_OPTIONS = ("format", "sheet", "header_row", "range", "records", "delimiter", "encoding")


def read_files(
    context: Context, connection: str, path: str, arguments: object
) -> pa.Table | list[Any]:
    """The rows of all files that match. A path that ends in {latest} gives that folder."""
    options = _read_options(arguments)
    records: list[Any] = []
    tables: list[pa.Table] = []
    with ExitStack() as stack:
        folder = open_folder(context, connection, stack)
        if path.rstrip("/").endswith(LATEST):
            latest = current_pattern(f"{path}/*", folder).removesuffix("/*")
            return [{"folder": latest.rpartition("/")[2], "path": latest}]
        pattern = current_pattern(path, folder) if LATEST in path else path
        if not (entries := folder.store.find(pattern)):
            raise HeadraceError(f"Connection '{connection}' has no '{pattern}'. Check the path.")
        for entry in entries:
            context.stop.check()
            try:
                with folder.store.local_copy(entry.path) as local:
                    if (options.format or formats.format_of(local.name)) in DOCUMENT_FORMATS:
                        records += formats.read_records(local, local.name, options)
                    else:
                        parts = formats.read_file(local, local.name, options, formats.refuse)
                        tables += [pa.table(part.batch) for part in parts if not part.path]
            except formats.FileError as error:
                raise HeadraceError(f"{entry.path}: {error}") from None
    if tables and not records:
        with suppress(pa.ArrowException):  # no one type holds a column's values in every file
            return pa.concat_tables(tables, promote_options="permissive")
    return records + [row for table in tables for row in table.to_pylist()]


def _read_options(arguments: object) -> formats.ReadOptions:
    if not isinstance(arguments, Mapping):
        raise ConfigError('A file\'s options must be a JSON object, such as {"sheet": "Loads"}.')
    for name in arguments:
        if name not in _OPTIONS:
            raise ConfigError(f"A file has no option '{name}'. {suggest(str(name), _OPTIONS)}")
    cells = {name: to_text(value) for name, value in arguments.items()}
    row = FileLoad.parse(Origin(cells={"name": "lookup", "connection": "-", "path": "-", **cells}))
    return read_options(row)
