"""Options and output that commands have in common."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, is_dataclass
from datetime import date
from pathlib import Path
from typing import TypeVar

import click

from headrace.connections.redaction import redact

F = TypeVar("F", bound=Callable[..., object])

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
select_option = click.option(
    "-s",
    "--select",
    multiple=True,
    metavar="SELECT",
    help="A name, a glob or tag:NAME. Repeatable.",
)


def project_options(command: F) -> F:
    """Adds the arguments `project` and `target`."""
    project = click.option(
        "--project",
        type=click.Path(file_okay=False, path_type=Path),
        default=".",
        metavar="DIR",
        help="The project's folder. Default: the current one.",
    )
    target = click.option(
        "--target",
        metavar="NAME",
        help="The dbt target. Default: HEADRACE_TARGET or the profile's.",
    )
    return project(target(command))


def _pairs(_context: object, _option: object, given: Sequence[str]) -> dict[str, str]:
    if any("=" not in text[1:] for text in given):
        raise click.BadParameter("write it as NAME=VALUE.")
    return dict(text.split("=", 1) for text in given)


parameter_option = click.option(
    "-p",
    "--parameter",
    "parameters",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_pairs,
    help="Set pipeline().parameters.NAME. Repeatable.",
)


def print_json(result: object) -> None:
    click.echo(json.dumps(result, indent=2, default=_plain))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, numbers to the right. Cells are plain text, and are never cut."""
    body = list(rows)
    numeric = [any(type(row[at]) in (int, float) for row in body) for at in range(len(header))]
    lines = [list(header), *([_cell(value) for value in row] for row in body)]
    widths = [max(len(line[at]) for line in lines) for at in range(len(header))]
    for number, line in enumerate(lines):
        cells = zip(line, widths, numeric, strict=True)
        text = "  ".join(c.rjust(width) if right else c.ljust(width) for c, width, right in cells)
        click.secho(text.rstrip(), bold=number == 0)


def say(message: str = "", colour: str | None = None) -> None:
    click.secho(redact(message), fg=colour)


def _cell(value: object) -> str:
    if value is None:
        return ""
    text = f"{value:,}" if type(value) is int else str(value)
    return "".join(character if character.isprintable() else " " for character in text)


def _plain(value: object) -> object:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if isinstance(value, date) else str(value)
