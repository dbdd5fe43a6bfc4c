"""Usage and errors, which both protocols and their gateways report in nearly the same way."""

from typing import Any

from tapdiff.tap.model import ApiError, Protocol, Usage
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import USAGE_PATHS, other

_USAGE_KEYS = {
    protocol: {count: path.partition(".") for count, path in paths.items()} for protocol, paths in USAGE_PATHS.items()
}


def read_usage(usage: Any, protocol: Protocol) -> Usage | None:
    """Reads the other protocol's names where this one's are absent, and says so in `names`."""
    if type(usage) is not dict:
        return None
    for names in (protocol, other(protocol)):
        counts = {
            count: wire.integer(wire.mapping(usage.get(key)).get(inner) if inner else usage.get(key))
            for count, (key, _, inner) in _USAGE_KEYS[names].items()
        }
        if counts["input"] is not None or counts["output"] is not None:
            return Usage(names, **counts, extra=_other_details(usage, names))
    total = wire.integer(usage.get("total_tokens"))
    return None if total is None else Usage(protocol, total=total)


def _other_details(usage: wire.Object, names: Protocol) -> str | None:
    rest = dict(usage)
    for key, _, inner in _USAGE_KEYS[names].values():
        details = {name: value for name, value in wire.mapping(rest.get(key)).items() if name != inner}
        rest[key] = details or None
    return wire.extra(rest, ())


def read_error(holder: wire.Object, prefix: str = "", position: int | None = None) -> ApiError | None:
    """The error that an object holds under `error`, if any."""
    error = holder.get("error")
    return error_from(error, f"{prefix}error", position) if error else None


def error_from(error: Any, path: str, position: int | None = None) -> ApiError:
    if type(error) is not dict:
        return ApiError(path, wire.text_or_json(error) or "", position=position)
    message = error.get("message") or error.get("detail") or error.get("msg") or error.get("title")
    return ApiError(
        path,
        wire.text_or_json(message or error) or "",
        code=wire.text_or_json(error.get("code")),
        type=wire.text(error.get("type")),
        param=wire.text(error.get("param")),
        position=position,
    )
