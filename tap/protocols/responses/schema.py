"""Where a response or an event lacks what typed clients rely on."""

from collections.abc import Iterator

from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.openai.schema import envelope_violations
from tapdiff.tap.protocols.responses.events import EVENTS
from tapdiff.tap.protocols.schema import Schema, SchemaViolation, members, mismatches, violations

_RESPONSE: Schema = {"id": str, "created_at": int, "output": list}
_WHEN_CREATED: Schema = {**_RESPONSE, "model": str}
_BY_TYPE: dict[str | None, Schema] = {
    "message": {"id": str, "role": str, "status": str, "content": list},
    "function_call": {"arguments": str},
    "reasoning": {"id": str, "summary": list},
    "output_text": {"text": str, "annotations": list},
    None: {"type": str},
}
# What translators leave in place of the right type. Types that nobody knows yet are left alone.
_CALLS = ("function", "tool_call", "tool_calls", "tool_use")
_MISTYPED: dict[str | None, tuple[str, tuple[str, ...]]] = {
    "message": ("output_text", ("text", "input_text", "reasoning_text", "function_call", *_CALLS)),
    "reasoning": ("reasoning_text", ("text", "output_text")),
}
# What a client starts from when it builds an item out of the deltas that follow.
_WHEN_ANNOUNCED: dict[str | None, Schema] = {
    "message": {"id": str, "content": list},
    "function_call": {"call_id": str, "name": str, "arguments": str},
    "reasoning": {"id": str},
    "output_text": {"text": str},
    None: {"type": str},
}
_EVENT_FIELDS: Schema = {"response": dict, "item": dict, "part": dict}
_EVENTS: dict[str, Schema] = {
    name: {"type": str} | {f: int if f.endswith("_index") else _EVENT_FIELDS.get(f, str) for f in kind.required}
    for name, kind in EVENTS.items()
}


def response_violations(body: wire.Object) -> tuple[SchemaViolation, ...]:
    found = envelope_violations(body, _RESPONSE, "created_at", "response", "response.compaction")
    for item, item_path in members(body, "output", ""):
        for member, path in ((item, item_path), *members(item, "content", item_path)):
            found += violations(member, _BY_TYPE.get(wire.text(member.get("type")), {}), path)
        if body.get("object") != "response.compaction":  # which holds input items
            found += _mistyped(item, item_path)
    for tool, path in members(body, "tools", ""):
        found += violations(tool, {"name": str}, path) if tool.get("type") == "function" else ()
    return tuple(found)


def _mistyped(item: wire.Object, item_path: str) -> Iterator[SchemaViolation]:
    kind = wire.text(item.get("type"))
    if kind in _CALLS or item.get("tool_calls"):
        yield f"{item_path}type", '"function_call", which a tool call needs'
    if kind == "message" and wire.text(item.get("role")) not in (None, "assistant"):
        yield f"{item_path}role", '"assistant"'
    right, wrong = _MISTYPED.get(kind, ("", ()))
    for part, path in members(item, "content", item_path):
        if part.get("type") in wrong:
            yield f"{path}type", f'"{right}"'
        for note, note_path in members(part, "annotations", path):
            yield from violations(note, {"url": str}, note_path) if note.get("type") == "url_citation" else ()
    for part, path in members(item, "summary", item_path):
        if part.get("type") != "summary_text":
            yield f"{path}type", '"summary_text"'


def lacking_in_event(event_type: str, fields: wire.Object) -> tuple[str, ...]:
    if event_type not in _EVENTS:
        return ("type",) if event_type == "untyped" else ()
    lacks = mismatches(fields, _EVENTS[event_type])
    if type(response := fields.get("response")) is dict:
        schema: Schema = _WHEN_CREATED if event_type in ("response.created", "response.in_progress") else {"id": str}
        lacks += [f"response.{inner}" for inner in mismatches(response, schema)]
    for key in ("item", "part") if event_type.endswith((".added", "item.done")) else ():
        if type(announced := fields.get(key)) is dict:
            schema = _WHEN_ANNOUNCED.get(wire.text(announced.get("type")), {})
            blank = [inner for inner in ("call_id", "name") if inner in schema and announced.get(inner) == ""]
            lacks += [f"{key}.{inner}" for inner in (*mismatches(announced, schema), *blank)]
    return tuple(lacks)
