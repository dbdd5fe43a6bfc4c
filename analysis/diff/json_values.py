"""Where two JSON values differ. Whatever the diff has no special knowledge of is compared here."""

import math
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import msgspec

from tapdiff.analysis.diff.change import Change, ChangeKind, Keys, Location, Reason, Topic, path_suffix
from tapdiff.analysis.diff.equivalence import DEFAULT, Equivalence, Same
from tapdiff.tap.protocols import wire

_FLOAT32_ERROR = 2e-7  # relative; single precision keeps 24 bits


class JsonDifference(NamedTuple):
    keys: Keys
    source: Any  # None where it is absent
    target: Any
    reason: Reason | Same | None = None
    target_keys: Keys | None = None  # where they are not `keys`, as behind a schema's $ref

    def under(self, *keys: str) -> "JsonDifference":
        """Return the same difference, as seen from a value that holds the compared ones at `keys`."""
        return self._replace(keys=(*keys, *self.keys), target_keys=self.target_keys and (*keys, *self.target_keys))

    def change(
        self, topic: Topic, name: str, source: Location, target: Location, *, reason: Reason | Same | None = None
    ) -> Change:
        """Return it as a change of the values at `source` and `target`. `reason` applies if it has none yet."""
        return Change(
            topic,
            ChangeKind.between(self.source, self.target),
            source._replace(path=_wire_path(source, self.keys), value=self.source),
            target._replace(path=_wire_path(target, self.target_keys or self.keys), value=self.target),
            self.reason or reason,
            name,
            self.keys,
        )


def _wire_path(holder: Location, keys: Keys) -> str:
    """Return the path of a value. A protocol may have its own name for the first key, or none."""
    owner = holder.item or holder.tool
    if owner and owner.wire_keys and owner.path == holder.path and keys:
        keys = (*dict(owner.wire_keys).get(str(keys[0]), str(keys[0])).split("."), *keys[1:])
    elif holder.setting and (inner := holder.setting.key_in_meaning):
        keys = keys[1:] if keys[:1] == (inner,) else ()
    return holder.path + path_suffix(keys)


def diff_json(source: Any, target: Any, equivalence: Equivalence = DEFAULT) -> list[JsonDifference]:
    """Return the deepest places where two values differ in meaning."""
    return [found for found in walk_json(source, target, equivalence) if found.reason is None]


def walk_json(source: Any, target: Any, equivalence: Equivalence) -> Iterator[JsonDifference]:
    """Yield the deepest places where two values differ, equivalent ones too. A null is an omitted field.

    A list of objects is compared member by member if it kept its length. Any other list is one value.
    """
    pending: list[tuple[Keys, Any, Any]] = [((), source, target)]
    while pending:
        keys, one, another = pending.pop()
        if type(one) is type(another) is dict:
            pending += [((*keys, key), one.get(key), another.get(key)) for key in one | another][::-1]
        elif _holds_objects(one) and _holds_objects(another) and len(one) == len(another):
            pending += [((*keys, index), member, another[index]) for index, member in enumerate(one)][::-1]
        elif one != another or (type(one) is bool) != (type(another) is bool):
            yield JsonDifference(keys, one, another, _equivalent(one, another, equivalence))


def _holds_objects(value: Any) -> bool:
    return type(value) is list and all(type(member) is dict for member in value)


def _equivalent(one: Any, another: Any, equivalence: Equivalence) -> Same | None:
    if type(one) is type(another) is float and math.isclose(one, another, rel_tol=_FLOAT32_ERROR):
        return Same.FLOAT32
    if type(one) is type(another) is list:
        one, another = wire.to_json(one), wire.to_json(another)
    if type(one) is type(another) is str and equivalence.same_text(one, another):
        return Same.MASKED
    return None


def value_at(value: Any, keys: Keys) -> Any:
    """Return what a JSON value holds at `keys`, or None."""
    for key in keys:
        if isinstance(key, int):
            value = value[key] if type(value) is list and key < len(value) else None
        else:
            value = wire.mapping(value).get(key)
    return value


def is_empty(value: Any) -> bool:
    return value in ({}, [], "")


def parsed(json: str | None) -> Any:
    """Return the value of JSON text. Text that is not JSON is its own value."""
    value = None if json is None else wire.parse(json)
    return json if value is wire.NOT_JSON else value


def struct_fields(struct: msgspec.Struct, handled: Container[str]) -> wire.Object:
    """Return as JSON every field of a model's struct but those that the caller deals with, and all of its `extra`.

    This is what makes the diff total: a field that is added to the model is compared without any change here.
    """
    values = {name: getattr(struct, name) for name in struct.__struct_fields__ if name not in handled}
    extra = wire.fields_of(values.pop("extra", None))
    stated = {name: value for name, value in values.items() if value not in (None, "", ())}
    return wire.fields_of(wire.to_json(stated)) | extra if stated else extra
