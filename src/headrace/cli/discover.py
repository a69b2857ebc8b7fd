import csv
import io
from typing import Any

import click

from headrace.cli.shared import json_option, parameter_option, print_json, project_options


@click.command("discover")
@click.argument("connection")
@parameter_option
@json_option
@project_options
def command(as_json: bool, **options: Any) -> None:
    """Propose config rows for a database's tables or a folder's files.

    The rows are printed as CSV, in the columns of the project's own table. Notes go to
    standard error.
    """
    from headrace.commands.discover import discover

    found = discover(**options)
    if as_json:
        print_json(found)
        return
    if found.rows:
        writer = csv.writer(text := io.StringIO(), delimiter=found.separator, lineterminator="\n")
        writer.writerow(found.columns)
        writer.writerows([row.get(name) for name in found.columns] for row in found.rows)
        click.echo(text.getvalue().encode(), nl=False)  # UTF-8 whatever the console's code page
    ending = f"Add the rows that you want to config_tables/{found.config_table}.csv."
    for note in [*found.notes, ending if found.rows else "Nothing was found that has no load yet."]:
        click.echo(note, err=True)
