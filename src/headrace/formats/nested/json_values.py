"""JSON text as Python values, with every digit and every repeated key kept.

msgspec decodes what is plain. The standard library, at half the speed, takes the rest: repeated
keys, NaN, values of several lines, and faults, whose place it can tell.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from headrace.formats.base import FileError, OnReject, Reject, unused_name
from headrace.formats.limits import check_columns, check_record_size

_BETWEEN_VALUES = re.compile(r"[\s,\x1a\x1e\ufeff]*")
_LINE = re.compile(r"[^\n]*\n?")
_TRUNCATED = "The text ends in the middle of a value. The file is truncated: have it sent again."


class Decoder:
    def __init__(self, fraction: Callable[[str], Any]) -> None:
        """`fraction` makes the value of a number that is not whole, from its text."""
        self._quick = msgspec.json.Decoder(float_hook=fraction)
        self._careful = json.JSONDecoder(
            parse_float=fraction, parse_constant=fraction, object_pairs_hook=_with_unique_keys
        )

    def value(self, data: bytes) -> Any:
        """One value. Raises json.JSONDecodeError."""
        decoded = _if_plain(self._quick.decode, data)
        return self._careful.decode(data.decode()) if decoded is None else decoded

    def run(
        self, blocks: Iterator[tuple[bytes, bool]], on_reject: OnReject
    ) -> Iterator[tuple[list[Any], list[int]]]:
        """Values that follow one another, in batches, with the line on which each starts."""
        line, rest = 1, b""
        for block, last in blocks:
            data = rest + block
            count = data.count(b"\n") + (not data.endswith(b"\n"))
            values = _if_plain(self._quick.decode_lines, data)
            if values and len(values) == count and set(map(type, values)) == {dict}:
                yield values, list(range(line, line + count))
                line, rest = line + data.count(b"\n"), b""
            else:
                values, lines, line, text = self._one_by_one(data.decode(), line, last, on_reject)
                rest = text.encode()
                check_record_size(len(rest), f"The value at line {line}")
                yield values, lines

    def _one_by_one(
        self, text: str, line: int, last: bool, on_reject: OnReject
    ) -> tuple[list[Any], list[int], int, str]:
        """The values and their lines, then the line and text of one that is not yet whole."""
        values, lines = [], []
        start = end = 0
        while True:
            previous, start = start, _skip(_BETWEEN_VALUES, text, end)
            line += text.count("\n", previous, start)
            if start == len(text):
                break
            try:
                value, end = self._careful.raw_decode(text, start)
                if not isinstance(value, dict | list) and text[start:end] != text.strip():
                    raise json.JSONDecodeError("Expecting an object", text, start)
            except json.JSONDecodeError as error:
                at_end = text.find("\n", error.pos) < 0
                if at_end and not last:
                    break
                end = _skip(_LINE, text, start)
                if at_end and text[start] in "{[" and _is_cut_short(error):
                    raise FileError(f"Line {line}: {_TRUNCATED}") from None
                # A record on a line of its own can be passed over; a longer one has no known end.
                if (line == 1 and not text[end:].strip()) or text[end : end + 1] in tuple(' \t"}]'):
                    raise invalid(error, line + text.count("\n", start, error.pos)) from None
                on_reject(Reject(line, _reason(error), text[start:end].rstrip()))
            else:
                values.append(value)
                lines.append(line)
        return values, lines, line, text[start:]


def invalid(error: json.JSONDecodeError, line: int) -> FileError:
    return FileError(f"Line {line}, column {error.colno}: {_reason(error)}")


def truncated() -> FileError:
    return FileError(_TRUNCATED)


def _reason(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 3]
    if found.startswith(("//", "/*", "#")):
        cause = "JSON allows no comments"
    elif found == "```":
        cause = "it has a Markdown code fence"
    elif found.startswith("'"):
        cause = "JSON needs double quotes"
    elif found.startswith(("}", "]")) and error.doc[: error.pos].rstrip().endswith(","):
        cause = "JSON allows no comma after the last item"
    else:
        cause = error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")
    return f"It is not valid JSON: {cause}."


def _is_cut_short(error: json.JSONDecodeError) -> bool:
    """Whether the fault is only that the last word, number or string is unfinished."""
    return error.msg.startswith("Unterminated") or not re.search(r"[]},:]", error.doc[error.pos :])


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _if_plain(decode: Callable[[bytes], Any], data: bytes) -> Any:
    try:
        decoded = decode(data)
    except msgspec.DecodeError:
        return None
    # A repeated key would have overwritten a value, and its colon would now be missing.
    return decoded if msgspec.json.encode(decoded).count(b":") == data.count(b":") else None


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        check_columns(len(pairs))
        fields = {}
        for name, value in pairs:
            fields[unused_name(name, fields)] = value
    return fields
