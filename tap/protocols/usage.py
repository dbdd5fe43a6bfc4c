"""Token counts, read through an adapter's `usage_fields`."""

from typing import Any

from msgspec.structs import replace

from tapdiff.tap.model import Protocol, Usage
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.registry import adapter, adapters


def read_usage(usage: Any, protocol: Protocol) -> Usage | None:
    """Return the counts. Where this protocol's names are absent it reads another's, and says so in `names`."""
    if type(usage) is not dict:
        return None
    own = _read_counts(usage, protocol)
    if _has_counts(own):
        return own
    foreign = filter(_has_counts, [_read_counts(usage, other.name) for other in adapters()])
    # Protocols share some names, so the one that leaves least unread is taken.
    return min(foreign, key=lambda read: len(read.extra or ""), default=None if own.total is None else own)


def count_name(usage: Usage, count: str) -> str:
    """Return the name under which the server gave a count, or the sum of names that makes it."""
    names = adapter(usage.names)
    return " + ".join([names.usage_path(count).rpartition(".")[2], *names.added_counts(usage, count)])


def _has_counts(usage: Usage) -> bool:
    return usage.input is not None or usage.output is not None


def _read_counts(usage: wire.Object, protocol: Protocol) -> Usage:
    names = adapter(protocol)
    rest = {key: dict(value) if type(value) is dict else value for key, value in usage.items()}
    counts = {}
    for count, path in names.usage_fields.items():
        group, _, key = path.rpartition(".")
        holder = wire.mapping(rest.get(group)) if group else rest
        if (number := wire.integer(holder.get(key))) is not None:
            counts[count] = number
        if number is not None or holder.get(key) is None:
            holder.pop(key, None)
        if group and rest.get(group) == {}:
            del rest[group]
    read = names.normalise_usage(Usage(protocol, extra=wire.extra(rest, {}), **counts))
    if "total" not in names.usage_fields and read.input is not None and read.output is not None:
        return replace(read, total=read.input + read.output)
    return read
