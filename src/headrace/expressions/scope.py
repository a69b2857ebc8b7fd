"""What an expression can see."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum


class Absent(Enum):
    """Stands for "outside any loop", since an item may itself be null."""

    ITEM = "item"


@dataclass(frozen=True)
class Scope:
    parameters: Mapping[str, object] = field(default_factory=dict)
    run_id: str = ""
    pipeline: str = ""
    factory: str = ""
    trigger_time: datetime | None = None
    item: object = Absent.ITEM
    outputs: Mapping[str, object] = field(default_factory=dict)
    """``activity(name).output``, by name."""
    outcomes: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """Further properties of ``activity(name)``, such as ``status`` and ``error``."""
    variables: Mapping[str, object] = field(default_factory=dict)
    dataset: Mapping[str, object] = field(default_factory=dict)
    linked_service: Mapping[str, object] = field(default_factory=dict)
    trigger: Mapping[str, object] = field(default_factory=dict)
    system: Mapping[str, object] = field(default_factory=dict)
    """Further properties of ``pipeline()``, such as ``globalParameters`` and ``TriggerName``."""
