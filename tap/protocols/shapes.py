"""The fields that typed clients rely on, and where an answer lacks them. The readers themselves need none."""

from collections.abc import Iterator
from typing import Any

from tap.protocols import wire
from tap.protocols.responses_events import EVENTS

type Shape = dict[str, type]

_NAMES: dict[type, str] = {str: "a string", int: "a number", list: "a list", dict: "an object"}
_RESPONSE: Shape = {"id": str, "created_at": int, "output": list}
_LAST_SECOND = 10**11  # a later time is in milliseconds
_COMPLETION: Shape = {"id": str, "created": int, "choices": list}
_BY_TYPE: dict[str | None, Shape] = {
    "message": {"id": str, "role": str, "content": list},
    "function_call": {"arguments": str},
    "reasoning": {"summary": list},
    "output_text": {"text": str, "annotations": list},
    None: {"type": str},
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
            if item.get("role") == "assistant" and member.get("type") in ("text", "input_text"):
                found.append((f"{path}type", '"output_text"'))
    return tuple(found)


def misshapen_completion(body: wire.Object) -> tuple[tuple[str, str], ...]:
    found = _envelope(body, _COMPLETION, "created", "chat.completion")
    for choice, choice_path in _members(body, "choices", ""):
        if choice.get("finish_reason") != "content_filter":
            found += _described(choice, {"message": dict}, choice_path)
        message = wire.mapping(choice.get("message"))
        found += _described(message, {"role": str}, f"{choice_path}message.") if message else ()
        if message.get("content") is not None:
            found += _described(message, {"content": str}, f"{choice_path}message.")
        for call, path in _members(message, "tool_calls", f"{choice_path}message."):
            found += _described(call, {"type": str}, path)
            if wire.mapping(call.get("function")).get("arguments") is not None:
                found += _described(call["function"], {"arguments": str}, f"{path}function.")
    return tuple(found)


def lacking_in_event(event_type: str, fields: wire.Object) -> tuple[str, ...]:
    if event_type not in _EVENTS:
        return ("type",) if event_type == "untyped" else ()
    lacks = _misfits(fields, _EVENTS[event_type])
    if type(response := fields.get("response")) is dict and type(response.get("id")) is not str:
        lacks.append("response.id")
    for key in ("item", "part") if event_type.endswith((".added", "item.done")) else ():
        if type(announced := fields.get(key)) is dict:
            shape = _WHEN_ANNOUNCED.get(wire.text(announced.get("type")), {})
            blank = [inner for inner in ("call_id", "name") if inner in shape and announced.get(inner) == ""]
            lacks += [f"{key}.{inner}" for inner in (*_misfits(announced, shape), *blank)]
    return tuple(lacks)
