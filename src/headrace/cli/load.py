from typing import Any

import click

from headrace.cli.report import run_and_report
from headrace.cli.run import run_options


@click.command("load")
@run_options
def command(as_json: bool, **options: Any) -> None:
    """Run loads and steps, and leave dbt for later."""
    from headrace.commands.load import load

    run_and_report(lambda watcher: load(watcher=watcher, **options), as_json)
