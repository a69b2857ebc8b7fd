"""Compares a table load's source with its staged table, and mends the difference."""

from headrace.loads.verify.comparison import Comparison, Rows
from headrace.loads.verify.load import verify_load

__all__ = ["Comparison", "Rows", "verify_load"]
