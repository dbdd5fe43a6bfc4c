"""Error objects, which protocols and their gateways write in nearly the same way."""

from typing import Any

from tapdiff.tap.model import ApiError
from tapdiff.tap.protocols import wire

_MESSAGE_FIELDS = ("message", "detail", "msg", "title")


def read_error(holder: wire.Object, prefix: str = "", position: int | None = None) -> ApiError | None:
    """Return the error that an object holds under `error`, if any."""
    error = holder.get("error")
    return error_from(error, f"{prefix}error", position) if error else None


def error_from(error: Any, path: str, position: int | None = None) -> ApiError:
    if type(error) is not dict:
        return ApiError(path, wire.text_or_json(error) or "", position=position)
    key = next(filter(error.get, _MESSAGE_FIELDS), "message")
    return ApiError(
        path,
        wire.text_or_json(error.get(key) or error) or "",
        code=wire.text_or_json(error.get("code")),
        type=wire.text(error.get("type")) or wire.text(error.get("status")),  # the latter is Google's
        param=wire.text(error.get("param")),
        position=position,
        extra=wire.extra(error, {key: wire.ANY, "code": wire.ANY, "type": wire.TEXT, "param": wire.TEXT}),
    )
