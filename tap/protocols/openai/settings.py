"""Request parameters, named through an adapter's fields."""

from collections.abc import Iterator
from typing import Any

from tapdiff.tap.model import Protocol, Setting
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fields import field_at, setting_of
from tapdiff.tap.protocols.registry import adapter

GROUPS = ("text", "reasoning", "stream_options")  # objects that only group other fields


def read_settings(body: wire.Object, protocol: Protocol) -> tuple[Setting, ...]:
    """Return every field that is no item or tool. A null is the same as an omitted field."""
    fields, structure = adapter(protocol).fields_by_path, adapter(protocol).structure
    settings = []
    for path, value in _leaves(body):
        if value is not None and path not in structure:
            name = fields[path].name if path in fields else None
            neutral = _neutral_value(name or _foreign_name(path), value) if type(value) in (dict, str) else value
            settings.append(setting_of(name, path, value, neutral))
    return tuple(settings)


def _foreign_name(path: str) -> str | None:
    field = field_at(path)
    return field.name if field else None


def _leaves(body: wire.Object) -> Iterator[tuple[str, Any]]:
    for key, value in body.items():
        if key in GROUPS and type(value) is dict:
            yield from ((f"{key}.{inner}", leaf) for inner, leaf in value.items())
        elif key == "include" and type(value) is list:
            yield from ((f"include[{entry}]", True) for entry in value)
        else:
            yield key, value


def _neutral_value(name: str | None, value: Any) -> Any:
    match name, value:
        case "output_format", dict():
            return {key: part for key, part in _flat(value).items() if part is not None and part is not False}
        case "tool_choice", {"name": str(function)} if "type" not in value:
            return {"type": "function", "name": function}
        case "tool_choice", dict():
            choice = _flat(value)
            if tools := wire.sequence(choice.get("tools")):
                choice["tools"] = [_flat(wire.mapping(tool)) for tool in tools]
            return choice
        case "stop", str():
            return [value]
        case "conversation", {"id": conversation}:
            return conversation
    return value


def _flat(value: wire.Object) -> wire.Object:
    """Chat nests a variant's fields under the name of its type; Responses puts them beside `type`."""
    kind = wire.text(value.get("type"))
    return {key: part for key, part in value.items() if key != kind} | wire.mapping(value.get(kind or ""))
