from pathlib import Path

import click

from headrace.cli.shared import project_options, say


@click.command("init")
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path), required=False)
@project_options
def command(directory: Path | None, project: Path, target: str | None) -> None:
    """Write an empty project that already runs, on any of its targets."""
    from headrace.commands.init import init

    say(f"Wrote a project in {init(directory, project)}. In that folder:\n")
    say("  1. Add a row to config_tables/connections.csv, and one to tables.csv or files.csv.")
    say("  2. headrace load       copies the rows into staging")
    say("  3. headrace generate   writes their dbt models")
    say("  4. headrace run        loads what is new, then builds and tests the models")
