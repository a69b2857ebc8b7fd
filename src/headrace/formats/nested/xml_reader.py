"""Read XML: one repeated element makes the records, and attributes and children their fields."""

from __future__ import annotations

import marshal
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from lxml import etree

from headrace.errors import suggest
from headrace.formats.base import FileError, OnReject, Part, ReadOptions, unused_name
from headrace.formats.decoding import Text
from headrace.formats.limits import MAX_DEPTH, MEGABYTE, check_record_size, too_deep
from headrace.formats.nested.documents import WHOLE_DOCUMENT, Wrappers, has_key
from headrace.formats.nested.flattening import OWN_TEXT, Flattener, Keys

BLOCK_BYTES = 2 * MEGABYTE
_SCHEMA_INSTANCE = "{http://www.w3.org/2001/XMLSchema-instance}"
_INLINE_SCHEMA = "{http://www.w3.org/2001/XMLSchema}schema"

Element = Any


def read(path: Path, options: ReadOptions, on_reject: OnReject) -> Iterator[Part]:
    """The records wait on disk, since only the whole file tells which elements repeat."""
    document = _Document(path, options, find_records=True)
    with TemporaryFile() as spool:
        sizes = [spool.write(marshal.dumps(batch)) for batch in document.batches()]
        spool.seek(0)
        wrappers = Wrappers(wanted=options.outer_values)
        flattener = Flattener(document.repeated)
        count = 0
        for size in sizes:
            records = wrappers.spread(
                document.outer, document.keys, marshal.loads(spool.read(size))
            )
            yield from flattener.parts(records, np.arange(count + 1, count + 1 + len(records)))
            count += len(records)
    if wrappers.notices or not count:
        yield replace(next(flattener.parts([], np.zeros(0, np.int64))), notices=wrappers.notices)


def read_records(path: Path, options: ReadOptions) -> Iterator[Any]:
    for batch in _Document(path, options, find_records=False).batches():
        yield from batch


class _Document:
    def __init__(self, path: Path, options: ReadOptions, find_records: bool) -> None:
        self._path = path
        self._options = options
        self._finds_records = find_records
        self.keys: Keys = ()
        """The names that lead from the root element to the records."""
        self.repeated: set[Keys] = set()
        """The elements within a record that are arrays, known once all have been read."""
        self.outer: Any = None

    def batches(self) -> Iterator[list[Any]]:
        with _faults_named():
            if self._options.records or self._finds_records:
                self.keys = self._keys()
            parser = self._parser(
                events=("end",), tag=f"{{*}}{self.keys[-1] if self.keys else '-'}"
            )
            held = count = 0
            for block in self._blocks():
                parser.feed(block)
                records = self._take(parser)
                held = 0 if records else held + len(block)
                check_record_size(held, "An element, or what lies between the records,")
                count += len(records)
                if records:
                    yield records
            root = parser.close()
            if (
                records := self._take(parser)
                if self.keys
                else [self._value(root, (), self.repeated)]
            ):
                yield records if records != [None] or count or self.keys else []
            elif not count and self._options.records:
                _check_path(root, self.keys, self._options.records)
            self.outer = self._value(root, (), set()) if self.keys else {}

    def _take(self, parser: Any) -> list[Any]:
        """The records that the parser has finished, which then leave its tree."""
        records = []
        above = self.keys[-2::-1]
        known = None
        for _, element in parser.read_events():
            parent = element.getparent()
            if parent is not None and (parent is known or self._is_at(parent, above)):
                known = parent
                records.append(self._value(element, (), self.repeated))
                element.clear()
                parent.remove(element)
        return records

    @staticmethod
    def _is_at(element: Element, inside_out: Keys) -> bool:
        chain = [element, *element.iterancestors()][:-1]
        if tuple(_name(link.tag) for link in chain) != inside_out:
            return False
        if any(_has_twin(link) for link in chain):
            raise FileError(
                f"The records lie in several '{_name(next(filter(_has_twin, chain)).tag)}' "
                "elements. Set 'records' to those, and these become their child table."
            )
        return True

    def _value(self, element: Element, keys: Keys, repeated: set[Keys]) -> Any:
        if len(keys) > MAX_DEPTH:
            raise too_deep()
        fields: dict[str, Any] = {}
        text = element.text or ""
        for child in element:
            tag = child.tag
            if tag == _INLINE_SCHEMA:
                continue
            name = _name(tag)
            is_leaf = not len(child) and not child.keys()
            value = child.text if is_leaf else self._value(child, (*keys, name), repeated)
            if name not in fields:
                fields[name] = value
            elif type(fields[name]) is list:
                fields[name].append(value)
            else:
                fields[name] = [fields[name], value]
                repeated.add((*keys, name))
            if (tail := child.tail) and not tail.isspace():
                text = "".join(element.itertext())
        if len(fields) == 1 and _is_plural(_name(element.tag), name):
            repeated.add((*keys, name))
        if fields and text.isspace():
            text = ""
        for tag, value in element.items():
            if not tag.startswith(_SCHEMA_INSTANCE) or tag.endswith("}type"):
                name = _name(tag)
                fields[unused_name(f"@{name}", fields) if name in fields else name] = value
        if fields and text:
            fields[OWN_TEXT] = text
        return fields or text or None

    def _keys(self) -> Keys:
        """Go by the start of the document, which shows its shape."""
        parser = self._parser(events=("start",))
        parser.feed(next(self._blocks()))
        _, root = next(parser.read_events(), (None, None))
        if root is None:
            root = parser.close()
        if root.getroottree().docinfo.internalDTD is not None:
            dtd = root.getroottree().docinfo.internalDTD
            if dtd.entities():
                raise FileError("It declares entities, which are not expanded. Have them left out.")
        if self._options.records:
            return _stated_keys(root, self._options.records)
        if _name(root.tag) == "Workbook" and "office:spreadsheet" in root.tag:
            raise FileError("It is an Excel 2003 XML workbook. Have it saved as xlsx.")
        return _evident_keys(root) or _lone_record_keys(root)

    def _parser(self, **wanted: Any) -> Any:
        return etree.XMLPullParser(
            encoding="utf-8" if self._options.encoding else None,
            resolve_entities="internal",
            no_network=True,
            remove_comments=True,
            remove_pis=True,
            **wanted,
        )

    def _blocks(self) -> Iterator[bytes]:
        """XML declares its encoding, so unless one is set the parser is given the bytes."""
        if self._options.encoding:
            yield from Text(self._path, self._options.encoding).blocks(BLOCK_BYTES)
            return
        with self._path.open("rb") as file:
            yield file.read(BLOCK_BYTES).lstrip()
            yield from iter(lambda: file.read(BLOCK_BYTES), b"")


@lru_cache(maxsize=4096)
def _name(tag: str) -> str:
    return tag.rpartition("}")[2]


@lru_cache(maxsize=4096)
def _is_plural(outer: str, inner: str) -> bool:
    outer, inner = outer.lower(), inner.lower()
    plurals = (f"{inner}s", f"{inner}es", f"{inner[:-1]}ies", f"{inner}list", f"arrayof{inner}")
    return outer.replace("_", "") in (plural.replace("_", "") for plural in plurals)


def _has_twin(element: Element) -> bool:
    return next(element.itersiblings(element.tag, preceding=True), None) is not None


def _children(element: Element) -> list[Element]:
    return [child for child in element if child.tag != _INLINE_SCHEMA]


def _evident_keys(element: Element) -> Keys:
    """The way to the one repeated element that this one merely wraps, if there is one."""
    children = _children(element)
    counts = Counter(_name(child.tag) for child in children)
    if singulars := [name for name in counts if _is_plural(_name(element.tag), name)]:
        return (singulars[0],)
    structured = {_name(child.tag): child for child in children if len(child) or child.keys()}
    plain = [name for name in counts if name not in structured]
    if has_key([*plain, *map(_name, element.keys())]):
        return ()
    ways = [
        (name,) for name in counts if counts[name] > 1 and (name in structured or len(counts) == 1)
    ]
    for name, child in structured.items():
        if counts[name] == 1 and (inner := _evident_keys(child)):
            ways.append((name, *inner))
    return ways[0] if len(ways) == 1 else ()


def _lone_record_keys(element: Element) -> Keys:
    """A delivery of one record looks like the others, less the repetition."""
    children = _children(element)
    if len(children) != 1 or not (len(children[0]) or children[0].keys()):
        return ()
    return (_name(children[0].tag), *(() if children[0].keys() else _lone_record_keys(children[0])))


def _stated_keys(root: Element, records: str) -> Keys:
    """The root element's name may be given or left out. Names may contain dots."""
    rest = records.removeprefix(WHOLE_DOCUMENT).replace("/", ".").strip(".")
    if f"{rest}.".startswith(f"{_name(root.tag)}.") and rest not in map(
        _name, (c.tag for c in root)
    ):
        rest = rest[len(_name(root.tag)) + 1 :]
    return tuple(step.rpartition(":")[2] for step in rest.split(".") if step)


def _check_path(root: Element, keys: Keys, records: str) -> None:
    """No records is right for an empty wrapper, and a mistake where other elements stand."""
    element = root
    for key in keys:
        children = {_name(child.tag): child for child in _children(element)}
        if key not in children:
            if key == keys[-1] and not any(len(c) or c.keys() for c in children.values()):
                return
            raise FileError(
                f"'records' is '{records}', but {_name(element.tag)} has no '{key}'. "
                f"{suggest(key, children)}"
            )
        element = children[key]


@contextmanager
def _faults_named() -> Iterator[None]:
    try:
        yield
    except etree.XMLSyntaxError as error:
        reason = str(error.msg).splitlines()[0].rstrip(".")
        raise FileError(
            f"It is not well-formed XML: {reason}. If it ends there, it is truncated. "
            "Have it corrected or sent again."
        ) from None
