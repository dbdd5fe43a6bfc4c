"""Typed views of JSON that may hold anything. A value of the wrong type reads as absent, and is kept as `extra`."""

import os
import re
from collections.abc import Callable, Container, Iterable, Mapping
from itertools import chain, count
from typing import Any, NamedTuple

import msgspec

type Object = dict[str, Any]
type FieldTypes = Mapping[str, tuple[type, ...]]  # the fields that a reader takes, each with the types that it takes

TEXT, LIST, OBJECT, NUMBER = (str,), (list,), (dict,), (int, float)
ANY = (str, list, dict, int, float, bool)

NOT_JSON: Any = object()
PLACEHOLDER = os.urandom(8).hex()  # a string that no body holds, to stand for JSON that was parsed before
QUOTED_PLACEHOLDER = f'"{PLACEHOLDER}"'.encode()
EXCERPT_BYTES = 300
_REMEMBERED_BYTES = 1 << 24  # several histories that each fill a context window
_ENTRY_BYTES = 500  # what a remembered item takes beside its text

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


class Remembering[Read]:
    """A reader that reads a value once, however often an agent sends it again. Its results must not be changed."""

    def __init__(self, read: Callable[[Any, str], Read]) -> None:
        self._read = read
        self._results: dict[tuple[str, bytes], Read] = {}
        self._bytes = 0

    def __call__(self, value: Any, path: str) -> Read:
        key = path, _encode(value)
        if (result := self._results.get(key)) is None:
            if self._bytes > _REMEMBERED_BYTES:
                self._results, self._bytes = {}, 0
            result = self._results[key] = self._read(value, path)
            self._bytes += len(key[1]) + _ENTRY_BYTES
        return result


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


class Omitted(NamedTuple):
    """As a list's first member, it stands for members that were read before. `each` skips them."""

    places: range


def each(value: Any, path: str) -> list[tuple[Any, str]]:
    """Return a list's members with their paths. Any other value but null stands for a list of one."""
    if type(value) is list:
        numbered: Iterable[tuple[int, Any]] = enumerate(value)
        if value and type(value[0]) is Omitted:
            numbered = zip(chain(range(value[0].places.start), count(value[0].places.stop)), value[1:], strict=False)
        return [(member, f"{path}[{index}]") for index, member in numbered]
    return [] if value is None else [(value, path)]


def without(fields: Object, keys: Container[str]) -> Object:
    return {key: value for key, value in fields.items() if key not in keys}


def unread(fields: Object, known: FieldTypes) -> Object:
    """Return the fields that a reader does not take: unknown ones, and known ones of another type."""
    return {
        key: value
        for key, value in fields.items()
        if type(value) not in known.get(key, ()) and value is not None and value != []
    }


def extra(fields: Object, known: FieldTypes) -> str | None:
    """Return the unread fields in the form of the model's `extra`."""
    rest = unread(fields, known)
    return to_json(rest) if rest else None


def fields_of(json: str | None) -> Object:
    """Return the object that one of the model's JSON fields holds."""
    return mapping(parse(json)) if json else {}


def keys(fields: Object) -> str:
    return " ".join([key for key, value in fields.items() if value is not None])
