"""Which loads have a claim on a file, and whether each has committed it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from headrace.config.work import FileLoad
from headrace.errors import HeadraceError
from headrace.expressions import has_expression
from headrace.loads.context import Context
from headrace.loads.files.folders import Folder, open_folder
from headrace.loads.files.matching import at_most, current_pattern
from headrace.stores.paths import ANY_DEPTH, matches


@dataclass(frozen=True)
class Claimant:
    load: FileLoad
    folder: Folder
    pattern: str
    is_resolved: bool
    """False where the row's expressions have no values in this run."""

    def path_of(self, place: str) -> str | None:
        """The file's path as this load knows it; None if the load does not match it."""
        path = self.folder.path_of(place)
        if path and has_expression(self.load.path):  # which may give several folders for one *
            return (
                path
                if fnmatchcase(path.lower(), self.pattern.lower().replace("**/", "*"))
                else None
            )
        return path if path and matches(self.pattern, path) else None


def claimants(context: Context, loads: Sequence[FileLoad], stack: ExitStack) -> list[Claimant]:
    """The run's own loads, and every other enabled one, taken to match all that it might."""
    origins = {load.origin.cells.get("name", load.name).lower() for load in loads}
    others = [row for row in context.project.config.files if row.name.lower() not in origins]
    folders: dict[str, Folder] = {}
    found = []
    for load in [*loads, *others]:
        is_resolved = load in loads or not load.is_templated
        for connection in _connections(context, load) if load.enabled else ():
            with suppress(HeadraceError):  # its variables are not set here, so it is elsewhere
                if connection not in folders:
                    folders[connection] = open_folder(context, connection, stack)
                if not (folder := folders[connection]).is_web:
                    found.append(Claimant(load, folder, _pattern(load, folder), is_resolved))
    return found


def _connections(context: Context, load: FileLoad) -> Iterator[str]:
    names = at_most(load.connection).replace(ANY_DEPTH, "*")
    return (name.lower() for name in context.project.config.connection_names(names))


def _pattern(load: FileLoad, folder: Folder) -> str:
    if not has_expression(load.path):
        with suppress(HeadraceError):
            return current_pattern(load.path, folder)
    return at_most(load.path)
