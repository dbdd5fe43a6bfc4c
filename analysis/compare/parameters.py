"""Request parameters that differ in meaning."""

from functools import lru_cache
from typing import Any, NamedTuple

from tapdiff.analysis.compare.json_changes import plain_schema
from tapdiff.tap.model import Protocol, Setting
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import FIELDS, Effect, Field, meaning

_SUCCESSORS_OF_USER = ("safety_identifier", "prompt_cache_key")


class Difference(NamedTuple):
    name: str
    field: Field | None  # None for one that neither protocol documents
    before: Setting | None
    after: Setting | None
    values: tuple[Any, Any]  # by meaning, with defaults filled in

    @property
    def effect(self) -> Effect:
        return self.field.effect if self.field else "behaviour"


@lru_cache(maxsize=1024)
def differences(
    before: tuple[Setting, ...], after: tuple[Setting, ...], protocols: tuple[Protocol, Protocol]
) -> list[Difference]:
    sides = [_by_name(before, after), _by_name(after, before)]
    found = []
    for name in sides[0] | sides[1]:
        field = FIELDS.get(name)
        one, another = (side.get(name) for side in sides)
        values = _value(one, field, protocols[0]), _value(another, field, protocols[1])
        if values[0] != values[1] and not _moved(name, one, another, sides):
            found.append(Difference(name, field, one, another, values))
    return found


def _by_name(settings: tuple[Setting, ...], others: tuple[Setting, ...]) -> dict[str, Setting]:
    """Gateways take some fields of one protocol on the other, such as `seed`. Those go by the other side's name."""
    named_there = {other.path: other.name for other in others if other.name}
    borrowed = {named_there.get(setting.path, setting.path): setting for setting in settings if setting.name is None}
    return borrowed | {setting.name: setting for setting in settings if setting.name}


def _value(setting: Setting | None, field: Field | None, protocol: Protocol) -> Any:
    if setting is None:
        return field.default_on(protocol) if field else None
    value = meaning(Setting(field.name if field else None, setting.path, setting.json))
    if field and field.name == "output_format" and "schema" in wire.mapping(value):
        return value | {"schema": plain_schema(value["schema"])}
    return value if field or value else None


def _moved(name: str, one: Setting | None, another: Setting | None, sides: list[dict[str, Setting]]) -> bool:
    """`user` is deprecated in favour of two fields."""
    if (one is None) == (another is None) or name not in ("user", *_SUCCESSORS_OF_USER):
        return False
    setting, elsewhere = (one, sides[1]) if one else (another, sides[0])
    heirs = _SUCCESSORS_OF_USER if name == "user" else ("user",)
    return setting is not None and any(heir in elsewhere and elsewhere[heir].json == setting.json for heir in heirs)
