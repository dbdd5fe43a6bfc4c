"""What the diff returns: rows that line two sides up, and the changes in each."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple, Self

from tapdiff.analysis.diff.equivalence import Same
from tapdiff.tap.model import Item, Part, Setting, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fields import field_holding, is_sensitive_value

_NEEDS_QUOTES = re.compile(r'[\s"]')

type Keys = tuple[str | int, ...]  # the way down into a JSON value

_ITEM_LABELS = ("id", "call_id", "detail", "media_type", "phase", "status", "choice", "encrypted_content")


class Topic(Enum):
    SETTING = auto()
    TOOL = auto()
    ITEM = auto()  # a message, attachment, tool call, result or any other item, in a request or a response
    FINISH = auto()
    USAGE = auto()
    RESPONSE = auto()  # any other field of a response


class ChangeKind(Enum):
    ADDED = auto()
    REMOVED = auto()
    CHANGED = auto()

    @classmethod
    def between(cls, source: Any, target: Any) -> "ChangeKind":
        return cls.ADDED if source is None else cls.REMOVED if target is None else cls.CHANGED


class Reason(Enum):
    """What the diff knows about a change beyond its two values. Most changes have no reason."""

    # Settings and tools
    NO_FORM = auto()  # the target's protocol cannot express it
    WRONG_NAME = auto()  # the target has it under another protocol's name
    WRONG_SHAPE = auto()  # the target has it nested where its protocol is flat, or the reverse
    DEFAULT_DIFFERS = auto()  # a side omits it, and its protocol's default is not what the other side has
    RAISED_TO_MINIMUM = auto()  # to the least value that the target's protocol accepts
    SAME_MODEL = auto()  # the names differ in a provider's prefix or a snapshot's date
    # Schemas
    MADE_STRICT = auto()  # the whole schema was only rewritten as strict mode demands
    PROPERTY_ORDER = auto()  # models write an object's keys in the schema's order
    SCHEMA_ANNOTATION = auto()  # it guides the model, but the schema allows the same values
    # Items
    REORDERED = auto()  # it comes after something that it must precede
    SYSTEM_MOVED = auto()  # system text comes after something that it preceded
    SYSTEM_HOISTED = auto()  # system text comes before dialogue that it followed
    COMMENTARY_JOINED = auto()  # commentary and the answer became one text
    REASONING_MOVED = auto()  # reasoning comes after what it led to
    DUPLICATED = auto()  # an addition that repeats something in the source
    EXTENDED = auto()  # an addition inside a text that is otherwise the source's
    ROLE = auto()  # the same text has another role, or is another kind of content
    DEVELOPER_AS_SYSTEM = auto()
    CALL_ID_MISMATCH = auto()  # a result no longer has the id of its tool call
    ARGUMENTS_EMPTIED = auto()  # {} became "", which is not JSON
    ATTACHMENT_SOURCE = auto()  # inline data on one side, a URL or a file id on the other
    ATTACHMENT_EMPTY = auto()
    DATA_AS_LINK = auto()  # base64 data without its data: prefix, where a URL belongs
    LINK_AS_DATA = auto()  # a URL or a file id, where base64 data belongs


class Location(NamedTuple):
    """A place on the wire, with the value there and the part of the model that holds it."""

    path: str
    value: Any = None  # None where it is absent; `path` is then where it belongs
    setting: Setting | None = None
    tool: Tool | None = None
    item: Item | None = None
    part: Part | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Change:
    """One difference. A side is None where it has no place for the thing at all."""

    topic: Topic
    kind: ChangeKind
    source: Location | None
    target: Location | None
    reason: Reason | Same | None = None  # a `Same` only in `Row.equivalences`
    name: str = ""  # a setting's neutral name or else its path, a tool's label, or a segment's kind
    keys: Keys = ()  # where it is inside that; empty for the thing itself, or its content

    @property
    def locations(self) -> list[Location]:
        return [location for location in (self.source, self.target) if location]

    @property
    def values(self) -> tuple[Any, Any]:
        """The source's and the target's, each None where it is absent."""
        return self.source and self.source.value, self.target and self.target.value

    @property
    def is_public(self) -> bool:
        """Whether a shared report may show its values."""
        keys, values = self.keys, [location.value for location in self.locations]
        if self.topic in (Topic.FINISH, Topic.USAGE):
            return True
        if self.topic is Topic.TOOL:
            is_subschema = any(isinstance(value, dict) for value in values)  # of a property with a keyword's name
            return keys in ((), ("name",), ("strict",)) or (keys[-1] in ("type", "required") and not is_subschema)
        if self.topic is Topic.ITEM:
            if len(keys) != 1:
                return False  # inside an item's field, such as a call's arguments, even a number is content
            is_label = keys[0] in _ITEM_LABELS or (keys[0], self.name) == ("name", "call")
            return is_label or not any(is_sensitive_value(None, value) for value in values)
        field = None if "schema" in keys or "description" in keys else field_holding(self.name)
        return not any(is_sensitive_value(field, value) for value in values)


@dataclass(frozen=True, slots=True, eq=False)
class Row[Thing]:
    """Things that correspond. A side is empty for an addition or a removal, and has several after a split or a join."""

    sources: tuple[Thing, ...]
    targets: tuple[Thing, ...]
    changes: tuple[Change, ...] = ()
    equivalences: tuple[Change, ...] = ()  # differences that mean nothing, each with its `Same`
    pairs: tuple[tuple[Location, Location], ...] = ()  # of items only: their segments that correspond

    @classmethod
    def of(
        cls,
        sources: Iterable[Thing],
        targets: Iterable[Thing],
        found: Iterable[Change],
        pairs: Iterable[tuple[Location, Location]] = (),
    ) -> Self:
        """Return the row, with `found` sorted into changes and equivalences."""
        differences = list(found)
        return cls(
            tuple(sources),
            tuple(targets),
            tuple([change for change in differences if not isinstance(change.reason, Same)]),
            tuple([change for change in differences if isinstance(change.reason, Same)]),
            tuple(pairs),
        )


@dataclass(frozen=True, eq=False)
class Diff[Thing]:
    rows: tuple[Row[Thing], ...]  # they hold each thing of both sides, also those that are the same

    @cached_property
    def changes(self) -> list[Change]:
        return [change for row in self.rows for change in row.changes]


def value_row(source: Location, target: Location, found: Iterable[Change]) -> Row[Location]:
    """Return the row for one value of a response. A side that lacks the value is empty."""
    return Row.of([] if source.value is None else [source], [] if target.value is None else [target], found)


def path_suffix(keys: Keys) -> str:
    """Return keys as the end of a wire path, such as ".properties.id" or "[0].url"."""
    return "".join([f"[{key}]" if isinstance(key, int) else f".{_path_key(key)}" for key in keys])


def _path_key(key: str) -> str:
    """Return a key with a space or a quote in quotes, as jq writes it, so that a sentence shows where a path ends."""
    return wire.to_json(key) if _NEEDS_QUOTES.search(key) else key
