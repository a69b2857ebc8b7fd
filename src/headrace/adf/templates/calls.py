"""The templates that have another service do the work. Each call waits for the one before."""

from datetime import timedelta
from typing import Any

from headrace.adf.templates.config import Entry
from headrace.adf.templates.draft import Draft, literal
from headrace.config.work import LATEST, Step

# As long as ADF's Webhook activity waits by default.
CALLBACK_TIMEOUT = timedelta(minutes=10)


def notebook(draft: Draft, entry: Entry, key: str = "databricks_notebook") -> None:
    _notebook(draft, entry, entry[key], "Databricks notebook")


def listed_notebooks(draft: Draft, entry: Entry) -> None:
    """In place of the orchestrator notebook, which prints a notebook's error and goes on."""
    for item in entry.entries("databricks"):
        _notebook(draft, item, item["databricks_notebook"], "Notebook orchestrator")


def functions(draft: Draft, entry: Entry) -> None:
    template, body = "Function ingestion", {}
    if "source_path" in entry:
        template = "Many functions" if "functions" in entry else "Function processing"
        folder = draft.in_lake(entry.path("source_path"), LATEST)
        cells = {"kind": "lookup", "connection": draft.connections.lake, "call": literal(folder)}
        lookup = _step(draft, entry, template, "latest_folder", f"find {folder}", **cells)
        body = {"latestFolder": f"@activity('{lookup.name}').output.firstRow.folder"}
    connection = draft.connections.functions
    for item in entry.entries("functions") or [entry]:
        name = item["func_name"]
        cells = {"kind": "function", "connection": connection, "call": literal(name)}
        _step(draft, item, template, name, f"call {name} on {connection}", arguments=body, **cells)


def sharepoint(draft: Draft, entry: Entry) -> None:
    connection, path, shown = draft.web_connection(entry, "logic_app_url")
    does = f"call {shown} and wait for its callback"
    body = {"configPath": literal(entry["source_path"])}
    cells = {"kind": "webhook", "connection": connection, "call": literal(path), "arguments": body}
    _step(draft, entry, "SharePoint", "sharepoint", does, timeout=CALLBACK_TIMEOUT, **cells)


def _notebook(draft: Draft, entry: Entry, path: str, template: str) -> None:
    cells = {"kind": "notebook", "connection": draft.connections.databricks, "call": literal(path)}
    _step(draft, entry, template, path.rpartition("/")[2], f"run {path}", **cells)


def _step(draft: Draft, entry: Entry, template: str, label: str, does: str, **cells: Any) -> Step:
    draft.next_stage()
    step = draft.add(Step, entry, template, label, does, **cells)
    draft.next_stage()
    return step
