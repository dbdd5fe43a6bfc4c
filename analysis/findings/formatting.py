"""Small pieces of English for messages."""

from collections.abc import Iterable
from typing import LiteralString

from tapdiff.analysis.findings.message import Message
from tapdiff.tap.protocols import wire

_LEAD = 30  # characters shown before a difference
_QUOTED_LENGTH = 400  # more than a report shows, so that only the report marks where it cuts


def counted(count: int, noun: LiteralString, plural: LiteralString | None = None) -> Message:
    return Message("{:,} " + (noun if count == 1 else plural or noun + "s"), count)


def listed(names: Iterable[str], most: int = 6) -> Message:
    """Return such as "a, b and c", or "a, b and 4 more"."""
    shown = list(names)
    if len(shown) > most:
        shown[most - 1 :] = [Message("{} more", len(shown) - most + 1)]
    return joined(" and ", [joined(", ", shown[:-1]), *shown[-1:]])


def joined(separator: LiteralString, parts: Iterable[str]) -> Message:
    """Return the parts that are not empty, with a separator between them."""
    kept = list(filter(None, parts))
    return Message(separator.join(["{}"] * len(kept)), *kept)


def quoted(text: str) -> str:
    """Return captured text as a message or a piece of evidence holds it. A shared report leaves out what is quoted."""
    return wire.to_json(text[:_QUOTED_LENGTH])


def first_difference(one: str, another: str) -> int:
    from rapidfuzz.distance import Prefix  # slow to import, and `import` only counts with this module

    return Prefix.similarity(one, another)


def quoted_difference(one: str, another: str) -> tuple[str, str]:
    """Return both texts, from a little before their first difference."""
    start = max(first_difference(one, another) - _LEAD, 0)
    lead = "…" if start else ""
    return quoted(lead + one[start:]), quoted(lead + another[start:])
