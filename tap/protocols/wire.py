"""Typed views of JSON that may hold anything. A value of the wrong type reads as absent."""

import re
from collections.abc import Container
from typing import Any

import msgspec

type Object = dict[str, Any]

NOT_JSON: Any = object()
EXCERPT_BYTES = 300

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_ESCAPES = re.compile(r"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)


def parse(data: bytes | str) -> Any:
    """The JSON value, or NOT_JSON. Half a character becomes U+FFFD, so that it stays visible to the rules."""
    try:
        return _decode(data)
    except (ValueError, RecursionError):
        text = data if isinstance(data, str) else data.decode("utf-8-sig", errors="replace")
    try:
        return _decode(_ESCAPES.sub(lambda escape: "\ufffd" if escape[1] else escape[0], text))
    except (ValueError, RecursionError):
        return NOT_JSON


def to_json(value: Any) -> str:
    return _encode(value).decode()


def excerpt(data: bytes) -> str:
    return data[:EXCERPT_BYTES].decode(errors="replace")


def text(value: Any) -> str | None:
    return value if type(value) is str else None


def text_or_json(value: Any) -> str | None:
    return value if value is None or type(value) is str else to_json(value)


def integer(value: Any) -> int | None:
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and abs(value) < 1 << 53 else None


def mapping(value: Any) -> Object:
    return value if type(value) is dict else {}


def sequence(value: Any) -> list[Any]:
    return value if type(value) is list else []


def extra(fields: Object, known: Container[str]) -> str | None:
    rest = {key: value for key, value in fields.items() if key not in known and value is not None and value != []}
    return to_json(rest) if rest else None


def keys(fields: Object) -> str:
    return " ".join([key for key, value in fields.items() if value is not None])
