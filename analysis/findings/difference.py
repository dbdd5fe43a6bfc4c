"""Exactly what differs in one field, in a form that is the same in any run and that a reviewer can read."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from tapdiff.tap.protocols import wire

ANY_VALUE_LOST = "- (any value)"
LINE_LENGTH = 240  # characters; holds a long sentence, and keeps the file of accepted differences small
_DIGEST_LENGTH = 16  # hex digits

_sorted_json = msgspec.json.Encoder(order="sorted").encode


TOOLS_CALLED = "tools called"  # the field of a difference in which tools the model called


@dataclass(frozen=True, slots=True)
class Difference:
    """Two differences are the same if their `field` and `diff` are, so accepting one accepts the other."""

    field: str  # without positions or ids, such as "temperature" or "system prompt"
    diff: tuple[str, ...]  # lines that begin with "-" for what was removed, "+" for what was added or "@" for where
    before: Any = None  # the whole JSON value; None where it is absent
    after: Any = None
    follows: tuple[str, ...] = ()  # the sentence before each one that was inserted into a text
    is_loss: bool = False  # a whole parameter, tool or item is no longer sent
    question: str = ""  # for a difference in an answer, what the model was asked; accepting it covers no other

    @classmethod
    def between(cls, field: str, before: Any, after: Any) -> Self:
        """Return the difference that consists of exactly these two values."""
        return cls(field, value_lines(before, after), before, after)


def value_lines(before: Any, after: Any) -> tuple[str, ...]:
    """Return the diff that replaces one whole value by another."""
    return tuple(diff_line(sign, spelled(value)) for sign, value in (("-", before), ("+", after)) if value is not None)


def spelled(value: Any) -> str:
    """Return a value as JSON, or a string as it is where it cannot be taken for another value."""
    is_plain = isinstance(value, str) and value and value == value.strip() and wire.parse(value) is wire.NOT_JSON
    return value if is_plain else _sorted_json(value).decode()


def diff_line(sign: str, text: str) -> str:
    return f"{sign} {shortened(text)}"


def shortened(text: str) -> str:
    """Return a text in which a digest stands for all that does not fit a line."""
    if len(text) <= LINE_LENGTH:
        return text
    return f"{text[:LINE_LENGTH]}… ({len(text):,} characters, digest {digest(text)})"


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(tuple(values)).encode()).hexdigest()[:_DIGEST_LENGTH]
