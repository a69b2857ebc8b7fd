"""JSON values that follow one another: one a line, or each over many lines, or with no breaks."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from headrace.formats.base import FileError, OnReject, Reject
from headrace.formats.limits import check_record_size
from headrace.formats.nested.json_values import TRUNCATED, Decoder, count_of, invalid, reason

# Values, and the line on which each starts.
Batch = tuple[list[Any], Sequence[int]]

_VALUE_START = re.compile(r"[^\s,\x1a\x1e\ufeff]")


class Run:
    def __init__(self, decoder: Decoder, on_reject: OnReject, *, is_lines: bool) -> None:
        self._decoder = decoder
        self._on_reject = on_reject
        self._is_lines = is_lines
        self._seen_value = False
        self._line = 1
        self._rest = b""

    def batches(self, blocks: Iterable[bytes], block_bytes: int) -> Iterator[Batch]:
        held = b""
        for block in blocks:
            if len(held) >= block_bytes // 2:
                cut = held.rfind(b"\n") + 1 or held.rfind(b"}") + 1
                yield self._decode(held[:cut], last=False)
                held = held[cut:]
                check_record_size(len(self._rest) + len(held), f"The value at line {self._line}")
            held += block
        yield self._decode(held, last=True)

    def _decode(self, block: bytes, last: bool) -> Batch:
        data, self._rest = self._rest + block, b""
        breaks = count_of("\n", data)
        lines = range(self._line, self._line + breaks + (not data.endswith(b"\n")))
        values = self._decoder.plain_lines(data)
        if values and len(values) == 1 and data.startswith((b"{", b"[")):
            lines = lines[:1]
        elif not values or len(values) != len(lines) or set(map(type, values)) != {dict}:
            return self._one_by_one(data.decode(), last)
        self._line += breaks
        self._seen_value = True
        return values, lines

    def _one_by_one(self, text: str, last: bool) -> Batch:
        values: list[Any] = []
        lines: list[int] = []
        start = end = 0
        while found := _VALUE_START.search(text, end):
            self._line += text.count("\n", start, found.start())
            start = found.start()
            try:
                value, end = self._decoder.next_value(text, start)
                if not isinstance(value, dict | list) and (self._seen_value or text[end:].strip()):
                    raise json.JSONDecodeError("Expecting an object", text, start)
            except json.JSONDecodeError as error:
                if text.find("\n", error.pos) < 0 and not last:
                    self._rest = text[start:].encode()
                    return values, lines
                end = self._pass_over(error, start)
            else:
                self._seen_value = True
                values.append(value)
                lines.append(self._line)
        self._line += text.count("\n", start)
        return values, lines

    def _pass_over(self, error: json.JSONDecodeError, start: int) -> int:
        """Reject a record that has a line to itself. A longer one has no known end, so raise."""
        text = error.doc
        end = text.find("\n", start) + 1
        in_lines = self._seen_value or (self._is_lines and text[start] != "[")
        has_own_line = in_lines and not text.startswith((" ", "\t", "}", "]"), end or len(text))
        if not (has_own_line and end) and text[start] in "{[" and _is_cut_short(error):
            raise FileError(
                f"Line {self._line + text.count(chr(10), start)}: {TRUNCATED}"
            ) from None
        if not has_own_line or text[start : end or None].strip() == "{":
            raise invalid(error, self._line + text.count("\n", start, error.pos)) from None
        self._on_reject(Reject(self._line, reason(error), text[start : end or None].rstrip()))
        return end or len(text)


def _is_cut_short(error: json.JSONDecodeError) -> bool:
    """Whether the only fault is that the last word, number or string is unfinished."""
    return error.msg.startswith("Unterminated") or not re.search(r"[]},:]", error.doc[error.pos :])
