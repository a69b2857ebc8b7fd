"""Functions on arrays, which mostly take text and objects too."""

from typing import Any

from headrace.expressions.functions.registry import Array, Collection, Sequence, expect, function
from headrace.expressions.values import comparable, find_key, to_text


@function("contains")
def contains(collection: Collection, sought: object) -> bool:
    if isinstance(collection, list):
        return comparable(sought) in map(comparable, collection)
    if isinstance(collection, str):
        return to_text(sought) in collection
    return find_key(collection, to_text(sought)) is not None


@function("empty")
def empty(collection: object) -> bool:
    return collection is None or not expect(Collection, collection, "argument 1")


@function("first")
def first(items: Sequence) -> object:
    return items[0] if items else None


@function("last")
def last(items: Sequence) -> object:
    return items[-1] if items else None


@function("length")
def length(items: Sequence) -> int:
    return len(items)


@function("join")
def join(items: Array, delimiter: str) -> str:
    return delimiter.join(map(to_text, items))


@function("skip")
def skip(items: Sequence, count: int) -> Sequence:
    return items[_not_negative(count) :]


@function("take")
def take(items: Sequence, count: int) -> Sequence:
    return items[: _not_negative(count)]


@function("union")
def union(one: Collection, other: Collection, *more: Collection) -> object:
    merged = {key: item for each in _members(one, other, *more) for key, item in each.items()}
    return list(merged.values()) if isinstance(one, list) else merged


@function("intersection")
def intersection(one: Collection, other: Collection, *more: Collection) -> object:
    head, *rest = _members(one, other, *more)
    common = {
        key: item
        for key, item in head.items()
        if all(key in each and comparable(each[key]) == comparable(item) for each in rest)
    }
    return list(common.values()) if isinstance(one, list) else common


def _members(*collections: Any) -> list[dict[Any, object]]:
    """Objects as they are, and arrays keyed by their distinct items."""
    if all(isinstance(each, list) for each in collections):
        return [{comparable(item): item for item in each} for each in collections]
    if all(isinstance(each, dict) for each in collections):
        return list(collections)
    raise ValueError("the arguments must all be arrays, or all be objects.")


def _not_negative(count: int) -> int:
    if count < 0:
        raise ValueError(f"the count must be 0 or more, but is {count}.")
    return count
