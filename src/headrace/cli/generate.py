import os
from pathlib import Path
from typing import Any

import click

from headrace.cli.shared import (
    json_option,
    parameter_option,
    print_json,
    project_options,
    say,
    select_option,
)


@click.command("generate")
@select_option
@parameter_option
@json_option
@project_options
def command(as_json: bool, project: Path, **options: Any) -> None:
    """Write dbt sources, and DET and EDW models with tests, for loads that have none.

    A file that you have edited is never overwritten.
    """
    from headrace.commands.generate import generate

    generated = generate(project=project, **options)
    if as_json:
        print_json(generated)
        return
    for file in generated.files:
        say(f"{file.action}  {str(file.path).removeprefix(f'{project.resolve()}{os.sep}')}")
    for notice in generated.notices:
        say(notice, "yellow")
    say("Build them with: headrace run" if generated.files else "There is nothing to write.")
