"""Checks for the fields that typed clients rely on. The readers themselves need none of them."""

from collections.abc import Iterator
from typing import Any

from tapdiff.tap.protocols import wire

type Schema = dict[str, type]
type SchemaViolation = tuple[str, str]  # a path, and what should be there

_NAMES: dict[type, str] = {str: "a string", int: "a number", list: "a list", dict: "an object"}


def mismatches(fields: wire.Object, schema: Schema) -> list[str]:
    return [
        key
        for key, kind in schema.items()
        if type(value := fields.get(key)) is not kind and not (kind is int and type(value) is float)
    ]


def violations(value: Any, schema: Schema, path: str) -> list[SchemaViolation]:
    return [(path + key, _NAMES[schema[key]]) for key in mismatches(wire.mapping(value), schema)]


def members(holder: wire.Object, key: str, path: str) -> Iterator[tuple[wire.Object, str]]:
    for index, member in enumerate(wire.sequence(holder.get(key))):
        yield wire.mapping(member), f"{path}{key}[{index}]."
