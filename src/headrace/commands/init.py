"""Writes an empty project that already runs."""

from pathlib import Path

from headrace.scaffold.project import write_project


def init(directory: str | Path | None = None, project: str | Path = ".") -> Path:
    """Gives the project's folder: `directory`, or else `project`."""
    root = Path(directory or project).resolve()
    write_project(root, with_example=False)
    return root
