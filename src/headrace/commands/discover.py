"""headrace discover"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from headrace.commands.opening import opened
from headrace.config.urls import FILE_SCHEMES, SERVICE_SCHEMES
from headrace.errors import ConfigError


@dataclass(frozen=True)
class Discovery:
    config_table: str
    """``tables`` or ``files``."""
    rows: list[dict[str, str]]
    notes: list[str]


def discover(
    connection: str,
    *,
    parameters: Mapping[str, object] | None = None,
    project: str | Path = ".",
    target: str | None = None,
) -> Discovery:
    """Propose config rows for what a database or folder holds. Changes nothing."""
    with opened(project, target, parameters) as context:
        address = context.address(connection)
        if address.scheme in SERVICE_SCHEMES:
            raise ConfigError(f"'{address.name}' holds no data. Name a database or a folder.")
        if address.scheme in FILE_SCHEMES:
            from headrace.loads.discover_files import discover_files

            return Discovery("files", discover_files(address.name, context), [])
        from headrace.loads.discover_tables import discover_tables

        found = discover_tables(address.name, context)
    rows = [proposal.row for proposal in found if proposal.row]
    return Discovery("tables", rows, [proposal.note for proposal in found if proposal.note])
