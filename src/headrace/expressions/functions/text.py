"""String functions. Searches ignore letter case; replace and split do not."""

import re
import uuid

from headrace.expressions.functions.registry import function
from headrace.expressions.values import to_text


@function("concat")
def concat(first: object, *others: object) -> object:
    values = (first, *others)
    arrays = [value for value in values if isinstance(value, list)]
    if others and len(arrays) == len(values):
        return [item for array in arrays for item in array]
    return "".join(map(to_text, values))


@function("startsWith")
def starts_with(text: str, start: str) -> bool:
    return _upper(text).startswith(_upper(start))


@function("endsWith")
def ends_with(text: str, end: str) -> bool:
    return _upper(text).endswith(_upper(end))


@function("indexOf")
def index_of(text: str, sought: str) -> int:
    return _upper(text).find(_upper(sought))


@function("lastIndexOf")
def last_index_of(text: str, sought: str) -> int:
    return _upper(text).rfind(_upper(sought)) if sought else max(len(text) - 1, 0)


@function("replace")
def replace(text: str, old: str, new: str) -> str:
    if not old:
        raise ValueError("the text to replace is empty.")
    return text.replace(old, new)


@function("split")
def split(text: str, delimiter: object) -> list[str]:
    choices = delimiter if isinstance(delimiter, list) else [delimiter]
    pattern = "|".join(re.escape(to_text(choice)) for choice in choices if to_text(choice))
    return re.split(pattern, text) if pattern else [text]


@function("substring")
def substring(text: str, start: int, length: int | None = None) -> str:
    end = len(text) if length is None else start + length
    if not 0 <= start <= end <= len(text):
        raise ValueError(f"characters {start} to {end} lie outside a text of {len(text)}.")
    return text[start:end]


@function("toLower")
def to_lower(text: str) -> str:
    return text.lower()


@function("toUpper")
def _upper(text: str) -> str:
    # .NET maps letter to letter, so ß stays ß and positions hold.
    return "".join(upper if len(upper := letter.upper()) == 1 else letter for letter in text)


@function("trim")
def trim(text: str) -> str:
    return text.strip()


@function("guid")
def guid(style: str = "D") -> str:
    new = uuid.uuid4()
    digits = new.hex
    tail = ",".join(f"0x{byte:02x}" for byte in new.bytes[8:])
    styles = {
        "N": digits,
        "D": str(new),
        "B": f"{{{new}}}",
        "P": f"({new})",
        "X": f"{{0x{digits[:8]},0x{digits[8:12]},0x{digits[12:16]},{{{tail}}}}}",
    }
    if style.upper() not in styles:
        raise ValueError(f"'{style}' is not a format. Choose from: {', '.join(styles)}.")
    return styles[style.upper()]
