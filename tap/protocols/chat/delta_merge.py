"""Fields of a Chat stream's deltas that the model has no place for, joined as the SDKs join them."""

from typing import Any

from tapdiff.tap.protocols import wire

_DEEPEST = 4  # below this, the last value holds
# These label a thing, and come again with each of its pieces.
_LABELS = ("type", "id", "format", "channel")


def join_fields(deltas: list[wire.Object], depth: int = 0) -> wire.Object:
    values: dict[str, list[Any]] = {}
    for delta in deltas:
        for key, value in delta.items():
            if value is not None:
                values.setdefault(key, []).append(value)
    return {key: told[-1] if key in _LABELS else _join(told, depth) for key, told in values.items()}


def _join(values: list[Any], depth: int) -> Any:
    kinds = set(map(type, values))
    if depth == _DEEPEST or (kinds != {list} and all(value == values[0] for value in values)):
        return values[-1]
    if kinds == {str}:
        return "".join(values)
    if kinds == {dict}:
        return join_fields(values, depth + 1)
    if kinds != {list}:
        return values[-1]
    members: dict[object, list[Any]] = {}
    for member in (member for value in values for member in value):
        fields = wire.mapping(member)
        index = wire.integer(fields.get("index"))
        members.setdefault(object() if index is None else (index, wire.text(fields.get("type"))), []).append(member)
    return [_join(pieces, depth + 1) for pieces in members.values()]
