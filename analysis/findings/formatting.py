"""Small pieces of English for messages."""

from collections.abc import Iterable
from typing import Any, LiteralString

from tapdiff.analysis.findings.message import Message, Name
from tapdiff.tap.model import Setting
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fields import is_identifier, is_sensitive

_LEAD = 30  # characters shown before a difference
_NAME_LENGTH = 80  # some gateways pack a signature of thousands of characters into an id
_QUOTED_LENGTH = 400  # more than a report shows, so that only the report marks where it cuts


def counted(count: int, noun: LiteralString, plural: LiteralString | None = None) -> Message:
    return Message("{:,} " + (noun if count == 1 else plural or noun + "s"), count)


def listed(parts: Iterable[str], most: int = 6) -> Message:
    """Return such as "a, b and c", or "a, b and 4 more"."""
    shown = list(parts)
    if len(shown) > most:
        shown[most - 1 :] = [Message("{} more", len(shown) - most + 1)]
    return joined(" and ", [joined(", ", shown[:-1]), *shown[-1:]])


def joined(separator: LiteralString, parts: Iterable[str]) -> Message:
    """Return the parts that are not empty, with a separator between them."""
    kept = list(filter(None, parts))
    return Message(separator.join(["{}"] * len(kept)), *kept)


def sentences(*parts: str) -> Message:
    """Return the parts that are not empty, with a space between them."""
    return joined(" ", parts)


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def short_name(text: str | None) -> Name:
    """Return an identifier, cut to a length that suits a sentence."""
    return Name(str(text)[:_NAME_LENGTH])


def names(identifiers: Iterable[str | None], most: int = 6) -> Message:
    """Return `listed` for identifiers."""
    return listed([short_name(identifier) for identifier in identifiers if identifier], most)


def as_words(keyword: str, separator: str = "_") -> str:
    """Return a keyword such as "tool_calls" with spaces between its words."""
    return sentences(*map(Name, keyword.split(separator))) if is_identifier(keyword) else keyword


def choice_json(value: Any) -> str:
    """Return compact JSON whose keys and strings are `Name`s. It is for an API's own choices, never for user data."""
    if isinstance(value, str):
        return Message('"{}"', Name(value)) if is_identifier(value) else wire.to_json(value)
    if isinstance(value, list):
        return Message("[{}]", joined(",", map(choice_json, value)))
    if isinstance(value, dict):
        members = [Message("{}:{}", choice_json(key), choice_json(member)) for key, member in value.items()]
        return Message("{{{}}}", joined(",", members))
    return Name(wire.to_json(value))


def setting_value(setting: Setting) -> str:
    """Return a setting's value as JSON. A shared report leaves it out if it is sensitive, even if it is a number."""
    return setting.json if is_sensitive(setting) else choice_json(setting.value)


def quoted(text: str) -> str:
    """Return captured text in quotes. Like any plain `str`, a shared report leaves it out."""
    return wire.to_json(text[:_QUOTED_LENGTH])


def first_difference(one: str, another: str) -> int:
    from rapidfuzz.distance import Prefix  # slow to import, and `import` only counts with this module

    return Prefix.similarity(one, another)


def quoted_difference(one: str, another: str) -> tuple[str, str]:
    """Return both texts, from a little before their first difference."""
    start = max(first_difference(one, another) - _LEAD, 0)
    lead = "…" if start else ""
    return quoted(lead + one[start:]), quoted(lead + another[start:])
