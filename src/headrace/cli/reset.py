from pathlib import Path

import click

from headrace.cli.shared import (
    json_option,
    print_json,
    print_table,
    project_options,
    say,
    select_option,
)
from headrace.commands.reset import reset


@click.command("reset")
@select_option
@click.option(
    "--to", metavar="MARK", help="The next run reads what lies after it. Default: the start."
)
@json_option
@project_options
def command(
    select: tuple[str, ...], to: str | None, as_json: bool, project: Path, target: str | None
) -> None:
    """Move a watermark back. Staged rows stay; the next run reads the source again."""
    moved = reset(select, to=to, project=project, target=target)
    if as_json:
        print_json(moved)
    elif moved:
        rows = [[row.load, row.source, row.old_mark, row.new_mark or "start"] for row in moved]
        print_table(["load", "source", "was", "now"], rows)
    else:
        say("Nothing to reset: no selected load has run yet.")
