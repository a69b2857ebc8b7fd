"""Conversions between types and encodings."""

import re
from base64 import b64decode, b64encode
from decimal import Decimal
from urllib.parse import quote, unquote_to_bytes

from headrace.expressions.functions.registry import function
from headrace.expressions.functions.xml import Xml, xml_to_json
from headrace.expressions.values import Binary, Number, describe, parse_json, to_text

_NUMBER = re.compile(r"[-+]?(\d{1,3}(,\d{3})+|\d+|(?=\.\d))(\.\d*)?([eE][-+]?\d{1,2})?", re.ASCII)


@function("array")
def array(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


@function("createArray")
def create_array(*values: object) -> list[object]:
    return list(values)


@function("string")
def string(value: object) -> str:
    return to_text(value)


@function("bool")
def boolean(value: object) -> bool:
    if isinstance(value, Number):
        return bool(value)
    if (word := to_text(value).strip().lower()) not in ("true", "false"):
        raise ValueError(f"found {describe(value)} that is neither 'true' nor 'false'.")
    return word == "true"


@function("int")
def integer(value: object) -> int:
    if (number := _number(value)) != int(number):
        raise ValueError(f"{number} is not a whole number.")
    return int(number)


@function("float")
def floating(value: object) -> float:
    return float(_number(value))


@function("json")
def from_json(value: object) -> object:
    return xml_to_json(value) if isinstance(value, Xml) else parse_json(to_text(value))


@function("binary")
def binary(value: object) -> Binary:
    return Binary(value if isinstance(value, bytes) else to_text(value).encode())


@function("base64")
def to_base64(value: object) -> str:
    return b64encode(binary(value)).decode()


@function("base64ToBinary")
def base64_to_binary(text: str) -> Binary:
    try:
        return Binary(b64decode("".join(text.split()), validate=True))
    except ValueError:
        raise ValueError("its argument is not Base64.") from None


@function("base64ToString", "decodeBase64")
def base64_to_string(text: str) -> str:
    return to_text(base64_to_binary(text))


@function("dataUri")
def data_uri(value: object) -> str:
    return f"data:text/plain;charset=utf-8;base64,{to_base64(value)}"


@function("dataUriToBinary", "decodeDataUri")
def data_uri_to_binary(uri: str) -> Binary:
    header, comma, content = uri.partition(",")
    if not (comma and header.lower().startswith("data:")):
        raise ValueError("its argument is not a data URI, such as 'data:;base64,aGk='.")
    if header.lower().endswith(";base64"):
        return base64_to_binary(content)
    return Binary(unquote_to_bytes(content))


@function("dataUriToString")
def data_uri_to_string(uri: str) -> str:
    return to_text(data_uri_to_binary(uri))


@function("uriComponent", "encodeUriComponent")
def uri_component(value: object) -> str:
    return quote(binary(value), safe="")


@function("uriComponentToBinary")
def uri_component_to_binary(text: str) -> Binary:
    return Binary(unquote_to_bytes(text.replace("+", " ")))


@function("uriComponentToString", "decodeUriComponent")
def uri_component_to_string(text: str) -> str:
    return to_text(uri_component_to_binary(text))


def _number(value: object) -> Decimal:
    text = to_text(int(value) if isinstance(value, bool) else value).strip()
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"found {describe(value)} that is not a number, such as 1234.5.")
    return Decimal(text.replace(",", ""))
