"""The language's functions. Importing a module registers those that it defines."""

from headrace.expressions.functions import (  # noqa: F401
    collections,
    context,
    conversion,
    dates,
    logic,
    numbers,
    text,
    xml,
)
from headrace.expressions.functions.registry import FUNCTIONS

__all__ = ["FUNCTIONS"]
