"""Read XML: one repeated element makes the records, and attributes and children their fields."""

from __future__ import annotations

import marshal
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from lxml import etree

from headrace.formats.base import FileError, OnReject, Part, ReadOptions
from headrace.formats.decoding import Text
from headrace.formats.limits import MEGABYTE, check_record_size, too_deep
from headrace.formats.nested import xml_paths
from headrace.formats.nested.documents import Wrappers
from headrace.formats.nested.flattening import Flattener, Keys
from headrace.formats.nested.xml_elements import Element, value_of

BLOCK_BYTES = MEGABYTE
_ENTITIES = "It declares entities, which are not expanded. Have them left out."
_FAULTS = {code: name for name, code in vars(etree.ErrorTypes).items() if "ERR_" in name}


def read(path: Path, options: ReadOptions, on_reject: OnReject) -> Iterator[Part]:
    """The records wait on disk, since only the whole file tells which elements repeat."""
    document = _Document(path, options)
    wrappers = Wrappers(wanted=options.outer_values)
    flattener = Flattener(document.arrays)
    count = 0
    with TemporaryFile() as spool:
        sizes = [spool.write(marshal.dumps(batch)) for batch in document.batches(find_records=True)]
        spool.seek(0)
        for size in sizes:
            records = marshal.loads(spool.read(size))
            records = wrappers.spread(document.outer, document.path, records)
            if wrappers.unread and not options.records:
                raise FileError(
                    f"Both {'.'.join(document.path)} and {wrappers.unread[0]} repeat. "
                    "Set 'records' to the one to read, and give the other a load of its own."
                )
            yield from flattener.parts(records, np.arange(count + 1, count + 1 + len(records)))
            count += len(records)
    if wrappers.notices or not count:
        yield replace(flattener.empty_part(), notices=wrappers.notices)


def read_records(path: Path, options: ReadOptions) -> Iterator[Any]:
    for batch in _Document(path, options).batches(find_records=False):
        yield from batch


class _Document:
    """The attributes are complete once all the batches have been read."""

    def __init__(self, file: Path, options: ReadOptions) -> None:
        self._file = file
        self._options = options
        self.path: Keys = ()
        self.arrays: set[Keys] = set()
        self.outer: Any = {}

    def batches(self, *, find_records: bool) -> Iterator[list[Any]]:
        try:
            start = self._start()
            if self._options.records:
                self.path = xml_paths.stated_path(start, self._options.records)
            elif find_records:
                self.path = xml_paths.evident_path(start)
            yield from filter(None, self._records())
        except etree.XMLSyntaxError as error:
            if "Maximum entity" in error.msg:
                raise FileError(_ENTITIES) from None
            if "depth" in error.msg:
                raise too_deep() from None
            if "Text node too long" in error.msg:
                raise FileError(
                    f"Line {error.lineno} runs on for more than 10 MB, the limit for one text in "
                    "XML. Use format=binary to copy it unread."
                ) from None
            # The parser's own words quote the text at fault, which may be a masked value.
            fault = _FAULTS.get(error.code, "ERR_SYNTAX").partition("ERR_")[2].replace("_", " ")
            raise FileError(
                f"It is not well-formed XML at line {error.lineno}, column {error.position[1]} "
                f"({fault.lower()}). If that is its end, it is truncated. Have it corrected or "
                "sent again."
            ) from None

    def _start(self) -> Element:
        """The root element as far as the first block gives it, which is enough for its shape."""
        parser = self._parser(events=("start",))
        parser.feed(next(self._blocks()))
        _, root = next(parser.read_events(), None) or (None, parser.close())
        declarations = root.getroottree().docinfo.internalDTD
        if declarations is not None and declarations.entities():
            raise FileError(_ENTITIES)
        return root

    def _records(self) -> Iterator[list[Any]]:
        wanted = (
            {"events": ("end",), "tag": f"{{*}}{self.path[-1]}"} if self.path else {"events": ()}
        )
        parser = self._parser(**wanted)
        finished: list[Element] = []
        held = 0
        for block in self._blocks():
            parser.feed(block)
            found = self._found(parser)
            yield [value_of(element, self.arrays) for element in found]
            held = 0 if found else held + len(block)
            check_record_size(held, "An element, or what lies between the records,")
            # The newest stays in the tree, as the parser may still be adding the text after it.
            finished += found
            _remove(finished[:-1])
            del finished[:-1]
        root = parser.close()
        if not self.path:
            value = value_of(root, self.arrays)
            yield [value] if value and str(value).strip() else []
            return
        found = self._found(parser)
        yield [value_of(element, self.arrays) for element in found]
        if not finished + found:
            xml_paths.check_empty(root, self.path)
        _remove(finished + found)
        self.outer = value_of(root, set())

    def _found(self, parser: Any) -> list[Element]:
        """The records that the parser has finished since it was last asked."""
        found, known = [], None
        for _, element in parser.read_events():
            parent = element.getparent()
            if parent is not None and (
                parent is known or xml_paths.lies_at(parent, self.path[:-1])
            ):
                known = parent
                found.append(element)
        return found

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
            yield from Text(self._file, self._options.encoding).blocks(BLOCK_BYTES)
            return
        with self._file.open("rb") as file:
            yield file.read(BLOCK_BYTES).lstrip()
            yield from iter(lambda: file.read(BLOCK_BYTES), b"")


def _remove(elements: list[Element]) -> None:
    for element in elements:
        element.clear()
        element.getparent().remove(element)
