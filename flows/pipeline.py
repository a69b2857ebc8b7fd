"""This project's Prefect flows. prefect.yaml deploys them; `python flows/pipeline.py` runs one."""

from pathlib import Path

# First, since importing Headrace switches off Prefect's usage reports.
from headrace.flows import load_flow, run_flow

# isort: split
from prefect import flow

PROJECT = str(Path(__file__).parents[1])


@flow
def warehouse(select: list[str] | None = None, target: str | None = None) -> None:
    """Load what is selected, or everything, then build the models that it changed."""
    run_flow(PROJECT, target, select)


@flow
def staging(select: list[str] | None = None, target: str | None = None) -> None:
    """Load only. The next run of `warehouse` builds the models."""
    load_flow(PROJECT, target, select)


if __name__ == "__main__":
    warehouse()
