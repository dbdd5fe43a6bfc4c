"""The record of one thing's fate."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from tapdiff.analysis.findings.finding import ABSENT, Severity
from tapdiff.tap.model import Call, Protocol
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import TITLES

type Fate = Literal["kept", "translated", "changed", "added", "dropped", "echoed"]
type Topic = Literal["field", "model", "tool", "input", "history", "answer", "finish", "usage"]

FATES: tuple[Fate, ...] = ("kept", "translated", "changed", "added", "dropped", "echoed")
LOST: tuple[Fate, ...] = ("dropped", "echoed")
WAY_BACK: tuple[Topic, ...] = ("answer", "finish", "usage")

_SINGLE_PRECISION = 2e-7  # in which some gateways hold a temperature
_INDEX = re.compile(r"\[\d+\]")


class Route(NamedTuple):
    """One direction: from the client's request to the upstream's, or from the upstream's answer to the client's."""

    source: Call
    target: Call
    source_protocol: Protocol
    target_protocol: Protocol

    @property
    def translates(self) -> bool:
        return self.source_protocol != self.target_protocol

    @property
    def no_form(self) -> str:
        return f"{TITLES[self.target_protocol]} has no form for it"


class Location(NamedTuple):
    path: str
    value: str = ABSENT


class Trace(NamedTuple):
    topic: Topic
    field: str  # its row in the table: a wire path without positions
    fate: Fate
    source: Location | None = None  # a side that lacks the thing has the path where it belongs, if there is one
    target: Location | None = None
    severity: Severity | None = None  # None where nothing is amiss
    subject: str = ""  # how a message names it, where the path is not enough
    remark: str = ""  # like `subject`, it quotes no prompt or answer
    name: str | None = None  # in the field map
    public: bool = False  # the values are no prompt or answer
    ignored: bool = False
    group: str = ""  # rows that share one finding

    @property
    def path(self) -> str:
        spot = self.source or self.target
        return spot.path if spot else self.field

    @property
    def label(self) -> str:
        return self.subject or self.path

    @property
    def known_as(self) -> list[str]:
        paths = [spot.path for spot in (self.source, self.target) if spot]
        return [self.field, *paths, *map(general, paths), *filter(None, [self.name])]


@lru_cache(maxsize=1 << 14)
def general(path: str) -> str:
    return _INDEX.sub("[]", path)


def overlap(one: str, another: str) -> bool:
    """Whether two paths are the same, or one lies under the other."""
    mine, theirs = (f"{path}.".replace("[", ".[") for path in (one, another))
    return mine.startswith(theirs) or theirs.startswith(mine)


@lru_cache(maxsize=1 << 12)
def intact(topic: Topic, field: str, target: str) -> Trace:
    """A thing that arrived, at the same path or another."""
    return (
        Trace(topic, field, "kept") if field == target else Trace(topic, field, "translated", target=Location(target))
    )


class Difference(NamedTuple):
    keys: tuple[str, ...]  # the way down from the two values that were compared
    source: Any  # None where it is absent
    target: Any
    reordered: bool = False  # a schema's properties, with their names as the values

    @property
    def remark(self) -> str:
        return "its properties are in another order, and the model writes them in that order" if self.reordered else ""

    @property
    def fate(self) -> Fate:
        return "added" if self.source is None else "dropped" if self.target is None else "changed"

    @property
    def suffix(self) -> str:
        return "".join([key if key.startswith("[") else f".{key}" for key in self.keys])

    def spots(self, source: str, target: str) -> tuple[Location, Location]:
        return spot(source + self.suffix, self.source), spot(target + self.suffix, self.target)


def spot(path: str, value: Any) -> Location:
    return Location(path, ABSENT if value is None else wire.to_json(value))


def differences(source: Any, target: Any) -> Iterator[Difference]:
    """The deepest places where two JSON values differ. A null is the same as an omitted field."""
    pending = [Difference((), source, target)]
    while pending:
        keys, one, another, _ = found = pending.pop()
        if type(one) is dict and type(another) is dict:
            if keys[-1:] == ("properties",) and one.keys() == another.keys() and list(one) != list(another):
                yield Difference(keys, list(one), list(another), reordered=True)
            pending += [Difference((*keys, key), one.get(key), another.get(key)) for key in one | another][::-1]
        elif _objects(one) and _objects(another) and len(one) == len(another):
            pairs = enumerate(zip(one, another, strict=True))
            pending += [Difference((*keys, f"[{n}]"), *values) for n, values in pairs][::-1]
        elif type(one) is type(another) is float and math.isclose(one, another, rel_tol=_SINGLE_PRECISION):
            continue
        elif one != another or (type(one) is bool) != (type(another) is bool):
            yield found


def _objects(value: Any) -> bool:
    return type(value) is list and all(type(member) is dict for member in value)


def at(value: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if type(value) is list:
            value = next((member for n, member in enumerate(value) if key == f"[{n}]"), None)
        else:
            value = wire.mapping(value).get(key)
    return value


def parsed(json: str | None) -> Any:
    return None if json is None else wire.parse(json)
