"""One piece of writing: from which protocol to which, and what was lost on the way."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from tapdiff.tap.model import Protocol
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import TITLES


class Loss(NamedTuple):
    path: str  # in the source's wire names
    reason: str


class Written(NamedTuple):
    body: wire.Object
    losses: tuple[Loss, ...]


@dataclass
class Translation:
    source: Protocol
    target: Protocol
    losses: list[Loss] = field(default_factory=list)

    @property
    def crosses(self) -> bool:
        return self.source != self.target

    def lose(self, path: str, reason: str) -> None:
        self.losses.append(Loss(path, reason))

    def lacks(self, path: str, what: str = "such field") -> None:
        self.lose(path, f"{TITLES[self.target]} has no {what}")

    def carry(self, extra: str | None, path: str, shared: Container[str] = ()) -> wire.Object:
        """Fields that the model has no place for are kept on their own protocol. Only `shared` ones cross over."""
        kept = {}
        for key, value in fields_of(extra).items():
            if key in shared or not self.crosses:
                kept[key] = value
            else:
                self.lacks(f"{path}.{key}")
        return kept

    def written(self, body: wire.Object) -> Written:
        return Written(body, tuple(dict.fromkeys(self.losses)))


def fields_of(json: str | None) -> wire.Object:
    return wire.mapping(wire.parse(json)) if json else {}


def present(**fields: object) -> wire.Object:
    return {key: value for key, value in fields.items() if value is not None}


def put(body: wire.Object, path: str, value: object) -> None:
    """Sets a path of the field map: `name`, `group.name` or `include[ENTRY]`."""
    group, dot, name = path.partition(".")
    if path.startswith("include["):
        if value:
            body.setdefault("include", []).append(path.removeprefix("include[").removesuffix("]"))
    elif dot and type(body.setdefault(group, {})) is dict:
        body[group][name] = value
    else:
        body[path] = value


def nested(flat: wire.Object) -> wire.Object:
    """Chat nests a variant's fields under the name of its type."""
    kind = wire.text(flat.get("type"))
    rest = {key: value for key, value in flat.items() if key != "type"}
    return {"type": kind, kind: rest} if kind and rest else flat
