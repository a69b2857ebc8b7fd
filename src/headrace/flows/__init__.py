"""Prefect flows to deploy or compose. Prefect is imported when one is first used."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace.flows.library import load_flow, run_flow

__all__ = ["load_flow", "run_flow"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'headrace.flows' has no attribute {name!r}")
    from headrace.flows import library

    return getattr(library, name)
