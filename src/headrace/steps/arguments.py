"""The JSON in an arguments cell, whose strings may hold expressions."""

from collections.abc import Iterator
from typing import Any

from headrace.expressions import Scope, evaluate, has_expression


def filled(value: Any, scope: Scope) -> Any:
    """The same JSON with its expressions worked out. One that is a whole string keeps its type."""
    if isinstance(value, dict):
        return {name: filled(item, scope) for name, item in value.items()}
    if isinstance(value, list):
        return [filled(item, scope) for item in value]
    return evaluate(value, scope) if isinstance(value, str) and has_expression(value) else value


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
