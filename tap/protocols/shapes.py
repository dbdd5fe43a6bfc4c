"""The fields that typed clients rely on, and where an answer lacks them. The readers themselves need none."""

from collections.abc import Iterator
from typing import Any

from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.responses.events import EVENTS

type Shape = dict[str, type]

_NAMES: dict[type, str] = {str: "a string", int: "a number", list: "a list", dict: "an object"}
_RESPONSE: Shape = {"id": str, "created_at": int, "output": list}
_WHEN_CREATED: Shape = {**_RESPONSE, "model": str}
_LAST_SECOND = 10**11  # a later time is in milliseconds
_COMPLETION: Shape = {"id": str, "created": int, "choices": list}
_BY_TYPE: dict[str | None, Shape] = {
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
_WHEN_ANNOUNCED: dict[str | None, Shape] = {
    "message": {"id": str, "content": list},
    "function_call": {"call_id": str, "name": str, "arguments": str},
    "reasoning": {"id": str},
    "output_text": {"text": str},
    None: {"type": str},
}
_EVENT_FIELDS: Shape = {"response": dict, "item": dict, "part": dict}
_EVENTS: dict[str, Shape] = {
    name: {"type": str} | {f: int if f.endswith("_index") else _EVENT_FIELDS.get(f, str) for f in kind.required}
    for name, kind in EVENTS.items()
}


def _misfits(fields: wire.Object, shape: Shape) -> list[str]:
    return [
        key
        for key, kind in shape.items()
        if type(value := fields.get(key)) is not kind and not (kind is int and type(value) is float)
    ]


def _described(value: Any, shape: Shape, path: str) -> list[tuple[str, str]]:
    return [(path + key, _NAMES[shape[key]]) for key in _misfits(wire.mapping(value), shape)]


def _members(holder: wire.Object, key: str, path: str) -> Iterator[tuple[wire.Object, str]]:
    for index, member in enumerate(wire.sequence(holder.get(key))):
        yield wire.mapping(member), f"{path}{key}[{index}]."


def _envelope(body: wire.Object, shape: Shape, time_field: str, *objects: str) -> list[tuple[str, str]]:
    found = _described(body, shape, "")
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


def misshapen_response(body: wire.Object) -> tuple[tuple[str, str], ...]:
    found = _envelope(body, _RESPONSE, "created_at", "response", "response.compaction")
    for item, item_path in _members(body, "output", ""):
        for member, path in ((item, item_path), *_members(item, "content", item_path)):
            found += _described(member, _BY_TYPE.get(wire.text(member.get("type")), {}), path)
        if body.get("object") != "response.compaction":  # which holds input items
            found += _mistyped(item, item_path)
    for tool, path in _members(body, "tools", ""):
        found += _described(tool, {"name": str}, path) if tool.get("type") == "function" else ()
    return tuple(found)


def _mistyped(item: wire.Object, item_path: str) -> Iterator[tuple[str, str]]:
    kind = wire.text(item.get("type"))
    if kind in _CALLS or item.get("tool_calls"):
        yield f"{item_path}type", '"function_call", which a tool call needs'
    if kind == "message" and wire.text(item.get("role")) not in (None, "assistant"):
        yield f"{item_path}role", '"assistant"'
    right, wrong = _MISTYPED.get(kind, ("", ()))
    for part, path in _members(item, "content", item_path):
        if part.get("type") in wrong:
            yield f"{path}type", f'"{right}"'
        for note, note_path in _members(part, "annotations", path):
            yield from _described(note, {"url": str}, note_path) if note.get("type") == "url_citation" else ()
    for part, path in _members(item, "summary", item_path):
        if part.get("type") != "summary_text":
            yield f"{path}type", '"summary_text"'


def misshapen_chunks(head: wire.Object) -> tuple[tuple[str, str], ...]:
    """`head` is the first id, model and time that any chunk of a stream had."""
    return tuple(_envelope(head | {"object": "chunk", "choices": []}, _COMPLETION, "created", "chunk"))


def misshapen_completion(body: wire.Object) -> tuple[tuple[str, str], ...]:
    found = _envelope(body, _COMPLETION, "created", "chat.completion")
    indexes = [wire.integer(choice.get("index")) for choice, _ in _members(body, "choices", "")]
    if set(indexes) != set(range(len(indexes))):
        found.append(("choices[].index", "a number of each choice's own, from 0"))
    for choice, choice_path in _members(body, "choices", ""):
        if choice.get("finish_reason") != "content_filter":
            found += _described(choice, {"message": dict}, choice_path)
        message = wire.mapping(choice.get("message"))
        if message and message.get("role") != "assistant":
            found.append((f"{choice_path}message.role", '"assistant"'))
        if message.get("content") is not None:
            found += _described(message, {"content": str}, f"{choice_path}message.")
        for call, path in _members(message, "tool_calls", f"{choice_path}message."):
            if call.get("type") not in ("function", "custom"):
                found.append((f"{path}type", '"function"'))
            if wire.mapping(call.get("function")).get("arguments") is not None:
                found += _described(call["function"], {"arguments": str}, f"{path}function.")
    return tuple(found)


def lacking_in_event(event_type: str, fields: wire.Object) -> tuple[str, ...]:
    if event_type not in _EVENTS:
        return ("type",) if event_type == "untyped" else ()
    lacks = _misfits(fields, _EVENTS[event_type])
    if type(response := fields.get("response")) is dict:
        shape: Shape = _WHEN_CREATED if event_type in ("response.created", "response.in_progress") else {"id": str}
        lacks += [f"response.{inner}" for inner in _misfits(response, shape)]
    for key in ("item", "part") if event_type.endswith((".added", "item.done")) else ():
        if type(announced := fields.get(key)) is dict:
            shape = _WHEN_ANNOUNCED.get(wire.text(announced.get("type")), {})
            blank = [inner for inner in ("call_id", "name") if inner in shape and announced.get(inner) == ""]
            lacks += [f"{key}.{inner}" for inner in (*_misfits(announced, shape), *blank)]
    return tuple(lacks)
