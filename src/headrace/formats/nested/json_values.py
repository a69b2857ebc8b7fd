"""JSON text as Python values, with every digit and every repeated key kept.

msgspec decodes what is plain. The standard library, at half the speed, takes the rest: repeated
keys, NaN, values of several lines, and faults, whose place it can tell.
"""

from __future__ import annotations

import gc
import json
import sys
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from headrace.formats.base import FileError, unused_name
from headrace.formats.limits import check_columns

TRUNCATED = "The text ends in the middle of a value. The file is truncated: have it sent again."


class Decoder:
    def __init__(self, fraction: Callable[[str], Any]) -> None:
        """`fraction` makes the value of a number that is not whole, from its text."""
        self._quick = msgspec.json.Decoder(float_hook=fraction)
        self._careful = json.JSONDecoder(
            parse_int=_whole_number,
            parse_float=fraction,
            parse_constant=fraction,
            object_pairs_hook=_with_unique_keys,
        )

    def value(self, data: bytes) -> Any:
        """One value. Raises json.JSONDecodeError."""
        decoded = _if_plain(self._quick.decode, data)
        return self._careful.decode(data.decode()) if decoded is None else decoded

    def plain_lines(self, data: bytes) -> list[Any] | None:
        values: list[Any] | None = _if_plain(self._quick.decode_lines, data)
        return values

    def next_value(self, text: str, start: int) -> tuple[Any, int]:
        """A value and where it ends. Raises json.JSONDecodeError."""
        return self._careful.raw_decode(text, start)


def invalid(error: json.JSONDecodeError, line: int) -> FileError:
    return FileError(f"Line {line}: {reason(error)}")


def reason(error: json.JSONDecodeError) -> str:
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


def _if_plain(decode: Callable[[bytes], Any], data: bytes) -> Any:
    # JSON makes no cycles, and the collector's search for them would cost as much as decoding.
    collecting = gc.isenabled()
    gc.disable()
    try:
        decoded = decode(data)
    except msgspec.DecodeError:
        return None
    finally:
        if collecting:
            gc.enable()
    # A repeated key would have overwritten a value, and its colon would now be missing.
    return decoded if count_of(":", msgspec.json.encode(decoded)) == count_of(":", data) else None


def count_of(character: str, data: bytes) -> int:
    """Several times faster than bytes.count."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _whole_number(text: str) -> int | str:
    """Python refuses to convert thousands of digits."""
    return int(text) if len(text) < sys.int_info.str_digits_check_threshold else text


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        check_columns(len(pairs))
        fields = {}
        for name, value in pairs:
            fields[unused_name(name, fields)] = value
    return fields
