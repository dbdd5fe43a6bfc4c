"""Small pieces of English for messages."""

from collections.abc import Iterable

from tapdiff.tap.protocols import wire

_LEAD = 30  # characters shown before a difference
_QUOTED_LENGTH = 400  # more than a report shows, so that only the report marks where it cuts


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Iterable[str], most: int = 6) -> str:
    """Return such as "a, b and c", or "a, b and 4 more"."""
    shown = list(names)
    if len(shown) > most:
        shown[most - 1 :] = [f"{len(shown) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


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
