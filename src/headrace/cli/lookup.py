from typing import Any

import click

from headrace.cli.shared import json_option, parameter_option, print_table, project_options, say
from headrace.config import cells
from headrace.expressions import to_json, to_text


@click.command("lookup")
@click.argument("connection")
@click.argument("source")
@click.option(
    "--arguments",
    type=cells.json_value,
    metavar="JSON",
    help="A procedure's arguments, or a file's options as in files.csv.",
)
@click.option("--first-row", is_flag=True, help="Print the first row only.")
@parameter_option
@json_option
@project_options
def command(first_row: bool, as_json: bool, **options: Any) -> None:
    """Print a table, query, procedure result or file.

    SOURCE is schema.table, SQL, a .sql file, a procedure's name, or a path on a file connection.
    """
    from headrace.commands.lookup import lookup

    found = lookup(first_row=first_row, **options)
    if as_json:
        click.echo(to_json({"firstRow": found.first_row} if first_row else found.output))
        return
    columns = found.columns
    print_table(columns, ([to_text(row.get(name)) for name in columns] for row in found.records))
    say(f"{len(found.rows):,} row{'s' * (len(found.rows) != 1)}")
