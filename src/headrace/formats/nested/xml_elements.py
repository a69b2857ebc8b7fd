"""An XML element as plain values: attributes and children are fields, without their namespaces."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from headrace.formats.base import unused_name
from headrace.formats.limits import MAX_DEPTH, too_deep
from headrace.formats.nested.flattening import OWN_TEXT, Keys

Element = Any

_INLINE_SCHEMA = "{http://www.w3.org/2001/XMLSchema}schema"
_SCHEMA_HINTS = tuple(
    f"{{http://www.w3.org/2001/XMLSchema-instance}}{name}"
    for name in ("nil", "schemaLocation", "noNamespaceSchemaLocation")
)


def value_of(element: Element, arrays: set[Keys], keys: Keys = ()) -> Any:
    """Adds to `arrays` the children that repeat, or that lie in an element named their plural."""
    if len(keys) > MAX_DEPTH:
        raise too_deep()
    fields: dict[str, Any] = {}
    mixed = False
    for child in element:
        if (tag := child.tag) == _INLINE_SCHEMA:
            continue
        name = local_name(tag)
        value = value_of(child, arrays, (*keys, name)) if is_structured(child) else child.text
        if name not in fields:
            fields[name] = value
        elif type(fields[name]) is list:
            fields[name].append(value)
        else:
            fields[name] = [fields[name], value]
            arrays.add((*keys, name))
        if (tail := child.tail) and not tail.isspace():
            mixed = True
    if len(fields) == 1 and is_plural(local_name(element.tag), name):
        arrays.add((*keys, name))
    text = "".join(element.itertext()) if mixed else element.text
    if text and len(element) and text.isspace():
        text = None
    attributes: dict[str, Any] = {}
    for tag, value in element.items():
        if tag not in _SCHEMA_HINTS:
            name = local_name(tag)
            attributes[unused_name(f"@{name}" if name in fields else name, attributes)] = value
    fields = attributes | fields if attributes else fields
    if fields and text:
        fields[OWN_TEXT] = text
    return fields or text


def children_of(element: Element) -> list[Element]:
    return [child for child in element if child.tag != _INLINE_SCHEMA]


def is_structured(element: Element) -> bool:
    return bool(len(element) or element.keys())


@lru_cache(maxsize=4096)
def local_name(tag: str) -> str:
    return tag.rpartition("}")[2]


@lru_cache(maxsize=4096)
def is_plural(outer: str, inner: str) -> bool:
    outer, inner = (name.lower().replace("_", "") for name in (outer, inner))
    endings = ("s", "es", "list")
    return outer in (f"{inner[:-1]}ies", f"arrayof{inner}", *(inner + end for end in endings))
