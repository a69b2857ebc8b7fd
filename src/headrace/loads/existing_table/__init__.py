"""Loads into a table of the user's own: all or nothing, and no value rounded or cut."""

from headrace.loads.existing_table.filling import fill_table
from headrace.loads.existing_table.sink import ExistingTableSink

__all__ = ["ExistingTableSink", "fill_table"]
