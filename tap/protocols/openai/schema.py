"""Checks for the fields that typed clients rely on. The readers themselves need none of them."""

from collections.abc import Iterator
from typing import Any

from tapdiff.tap.protocols import wire

type Schema = dict[str, type]
type Violation = tuple[str, str]  # a path, and what should be there

_NAMES: dict[type, str] = {str: "a string", int: "a number", list: "a list", dict: "an object"}
_LAST_SECOND = 10**11  # a later time is in milliseconds


def mismatches(fields: wire.Object, schema: Schema) -> list[str]:
    return [
        key
        for key, kind in schema.items()
        if type(value := fields.get(key)) is not kind and not (kind is int and type(value) is float)
    ]


def violations(value: Any, schema: Schema, path: str) -> list[Violation]:
    return [(path + key, _NAMES[schema[key]]) for key in mismatches(wire.mapping(value), schema)]


def members(holder: wire.Object, key: str, path: str) -> Iterator[tuple[wire.Object, str]]:
    for index, member in enumerate(wire.sequence(holder.get(key))):
        yield wire.mapping(member), f"{path}{key}[{index}]."


def envelope_violations(body: wire.Object, schema: Schema, time_field: str, *objects: str) -> list[Violation]:
    found = violations(body, schema, "")
    if not wire.text(body.get("model")) and body.get("object") != "response.compaction":
        found.append(("model", "a name"))
    if body.get("id") == "":
        found.append(("id", "an id"))
    if body.get("object") not in objects:
        found.append(("object", f'"{objects[0]}"'))
    time = body.get(time_field, "")
    if type(time) in (int, float) and (time % 1 or time > _LAST_SECOND):
        found.append((time_field, "an integer count of seconds"))
    return found
