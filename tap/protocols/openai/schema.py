"""Checks for the top-level fields that Chat and Responses answers share."""

from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.schema import Schema, SchemaViolation, violations

_LAST_SECOND = 10**11  # a later time is in milliseconds


def envelope_violations(body: wire.Object, schema: Schema, time_field: str, *objects: str) -> list[SchemaViolation]:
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
