"""The several spellings that Google's JSON allows for one thing: of a key, an enum, base64 and a schema."""

import re
from functools import lru_cache
from typing import Any

from tapdiff.tap.protocols import wire

_UNDERSCORED = re.compile(r"(?<=[a-z])_([a-z])")
_SUBSCHEMAS = ("items", "anyOf", "additionalProperties")
_SCHEMA_MAPS = ("properties", "defs", "$defs")
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_TYPES = ("", "STRING", "NUMBER", "INTEGER", "BOOLEAN", "ARRAY", "OBJECT", "NULL")
_DIGITS = re.compile(r"[0-9]{1,18}")


@lru_cache(maxsize=1024)
def camel(key: str) -> str:
    return _UNDERSCORED.sub(lambda found: found[1].upper(), key)


class Fields:
    """An object whose fields are asked for in camelCase, however they were sent."""

    def __init__(self, value: Any, path: str = "") -> None:
        self.sent: wire.Object = value if type(value) is dict else {"value": value}
        self.path = path
        self._keys = {camel(key): key for key, member in self.sent.items() if member is not None}

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def key(self, name: str) -> str:
        """Return the key as it was sent."""
        return self._keys.get(name, name)

    def path_of(self, name: str) -> str:
        return f"{self.path}.{self.key(name)}" if self.path else self.key(name)

    def get(self, name: str) -> Any:
        return self.sent.get(self.key(name))

    def text(self, name: str) -> str | None:
        return wire.text(self.get(name))

    def inner(self, name: str) -> "Fields":
        return Fields(self.get(name) if name in self else {}, self.path_of(name))

    def each(self, name: str) -> list["Fields"]:
        """Return the objects in a list. The API also takes one object in place of the list."""
        return [Fields(member, path) for member, path in wire.each(self.get(name), self.path_of(name))]

    def unread(self, known: wire.FieldTypes) -> wire.Object:
        return wire.unread(self.sent, {self.key(name): types for name, types in known.items()})


def enum_name(value: Any, names: tuple[str, ...]) -> str | None:
    """Return an enum's name, or None if it is unspecified. Google's older SDKs write and ask for its number."""
    if type(value) is int:
        value = names[value] if 0 <= value < len(names) else str(value)
    return value if type(value) is str and value and not value.endswith("_UNSPECIFIED") else None


def standard_base64(data: str) -> str:
    """Return the alphabet in which the server writes. Google's Python SDK sends the URL-safe one back."""
    return data.replace("-", "+").replace("_", "/")


def json_schema(schema: Any) -> Any:
    """Return the JSON Schema for Google's OpenAPI form, with its upper-case types and `nullable`."""
    if type(schema) is list:
        return list(map(json_schema, schema))
    if type(schema) is not dict:
        return schema
    read = {camel(key): _keyword(camel(key), value) for key, value in schema.items()}
    if read.get("nullable") is True and type(read.get("type")) is str:
        read["type"] = [read["type"], "null"]
        del read["nullable"]
    return read


def _keyword(key: str, value: Any) -> Any:
    if key == "type" and (name := enum_name(value, _TYPES)):
        return name.lower()
    if key in _SCHEMA_MAPS and type(value) is dict:
        return {name: json_schema(member) for name, member in value.items()}
    if key in _COUNTS and type(value) is str and _DIGITS.fullmatch(value):
        return int(value)  # Google's JSON writes a 64-bit number as a string
    return json_schema(value) if key in _SUBSCHEMAS else value
