"""The token counts of two responses, and whatever else their usage objects hold."""

from collections.abc import Iterator
from typing import Any

from tapdiff.analysis.diff.change import Change, ChangeKind, Location, Reason, Row, Topic, value_row
from tapdiff.analysis.diff.equivalence import Same
from tapdiff.analysis.diff.json_values import struct_fields
from tapdiff.tap.model import Usage
from tapdiff.tap.protocols.base import Adapter
from tapdiff.tap.protocols.registry import adapter

COUNTS = [name for name in Usage.__struct_fields__ if name not in ("names", "extra")]

_MAIN_COUNTS = ("input", "output", "total")


def diff_usage(source: Usage | None, target: Usage | None) -> Iterator[Row[Location]]:
    """Yield a row for each count and each detail, or one for the whole object if only one side has it."""
    if source and target:
        yield from _counts(source, target)
        yield from _details(source, target)
    elif usage := source or target:
        protocol = adapter(usage.names)
        counts = {path: getattr(usage, count) for count, path in protocol.usage_fields.items()}
        stated = {path: value for path, value in counts.items() if value is not None}
        path = protocol.paths.usage
        yield _row("usage", Location(path, stated if source else None), Location(path, stated if target else None))


def _row(name: str, source: Location, target: Location, reason: Reason | Same | None = None) -> Row[Location]:
    kind = ChangeKind.between(source.value, target.value)
    found = [Change(Topic.USAGE, kind, source, target, reason, name)] if source.value != target.value else []
    return value_row(source, target, found)


def _counts(source: Usage, target: Usage) -> Iterator[Row[Location]]:
    for count in COUNTS:
        one, another = (
            Location(adapter(side.names).usage_path(count), getattr(side, count)) for side in (source, target)
        )
        if one.value is None and another.value is None:
            continue
        reason: Reason | Same | None = None
        if count not in _MAIN_COUNTS and not one.value and not another.value:
            reason = Same.EMPTY
        elif (count not in _MAIN_COUNTS and not one.value and _has_detail(source, count, another.value)) or (
            count == "total"
            and any(side.total == _sum(side) for side in (source, target))
            and None in (one.value, another.value)
        ):
            reason = Same.RESTATED
        elif another.value is None and count not in adapter(target.names).usage_fields:
            reason = Reason.NO_FORM
        yield _row(f"usage.{count}", one, another, reason)


def _sum(usage: Usage) -> int:
    return (usage.input or 0) + (usage.output or 0)


def _has_detail(usage: Usage, count: str, value: int) -> bool:
    """Return whether a provider gave a count under a name of its own."""
    word = "cache" if count.startswith("cache") else count
    return any(word in name and location.value == value for name, location in _flat(usage).items())


def _details(source: Usage, target: Usage) -> Iterator[Row[Location]]:
    before, after = _flat(source), _flat(target)
    for name in before | after:
        one = before.get(name) or Location(_wire_path(name, adapter(source.names)))
        another = after.get(name) or Location(_wire_path(name, adapter(target.names)))
        reason: Reason | Same | None = None
        if not one.value and not another.value:
            reason = Same.EMPTY
        elif one.value is None:
            reason = Same.RESTATED if any(_restates(name, another.value, side) for side in (source, target)) else None
        elif another.value is None and _restates(name, one.value, target):
            reason = Same.RESTATED
        elif another.value is None and source.names != target.names:
            reason = Reason.NO_FORM
        yield _row(name, one, another, reason)


def _flat(usage: Usage) -> dict[str, Location]:
    """Return each detail by a name that is the same on every protocol, such as usage.input_details.audio_tokens."""
    protocol = adapter(usage.names)
    found = {}
    pending: list[tuple[str, Any]] = [(protocol.paths.usage, struct_fields(usage, (*COUNTS, "names")))]
    while pending:
        path, value = pending.pop()
        if type(value) is dict:
            pending += [(f"{path}.{key}", member) for key, member in reversed(value.items())]
        elif type(value) is list:
            pending += [(f"{path}[{index}]", member) for index, member in enumerate(value)][::-1]
        elif value is not None:
            found[_with_prefix(path, _prefixes(protocol))] = Location(path, value)
    return found


def _wire_path(name: str, protocol: Adapter) -> str:
    return _with_prefix(name, {neutral: path for path, neutral in _prefixes(protocol).items()})


def _prefixes(protocol: Adapter) -> dict[str, str]:
    """Return the neutral name for the start of a detail's path, the most specific first."""
    details = {f"{protocol.usage_path(count)}_details.": f"usage.{count}_details." for count in ("input", "output")}
    return details | {f"{protocol.paths.usage}.": "usage."}


def _with_prefix(path: str, prefixes: dict[str, str]) -> str:
    return next((new + path.removeprefix(old) for old, new in prefixes.items() if path.startswith(old)), path)


def _restates(name: str, value: Any, usage: Usage) -> bool:
    """Return whether the main counts imply a detail, as they do DeepSeek's cache misses or a text's text tokens."""
    read, written = usage.input or 0, usage.output or 0
    cached, reasoning = usage.cached or 0, usage.reasoning or 0
    of_text = (read, read - cached, read - cached - (usage.cache_write or 0), written, written - reasoning)
    implied = {
        "cache": (cached, usage.cache_write, read - cached),
        "reasoning": (reasoning,),
        "text_tokens": of_text,
        ".tokenCount": of_text,
        ".modality": ("TEXT",),
        ".input_tokens": (read,),
        ".output_tokens": (written,),
    }
    return any(word in name and value in values for word, values in implied.items())
