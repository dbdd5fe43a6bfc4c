"""What both endpoints need to talk HTTP: ids, SSE frames and refusals."""

import json
import secrets
from collections.abc import Iterator
from typing import Any

type Json = dict[str, Any]
type Response = Json | Iterator[bytes]  # a JSON body, or the frames of a stream

DEFAULTS = {"tool_choice": "auto", "parallel_tool_calls": True}  # frameworks send these, and they change nothing


class RequestError(Exception):
    """A request that the real service would refuse too."""

    def __init__(self, message: str, *, param: str | None = None, code: str | None = None, status: int = 400) -> None:
        super().__init__(message)
        self.status = status
        self.body = {"error": {"message": message, "type": "invalid_request_error", "param": param, "code": code}}


def check_parameters(request: Json, *, required: set[str], optional: set[str]) -> None:
    """Refuse what the script cannot act on, so that no parameter is ignored behind a 200."""
    defaults = {name for name, value in DEFAULTS.items() if request.get(name) == value}
    if unknown := sorted(request.keys() - required - optional - defaults):
        message = f"Unknown parameter for this scripted server: '{unknown[0]}'."
        raise RequestError(message, param=unknown[0], code="unknown_parameter")
    if missing := sorted(required - request.keys()):
        message = f"Missing required parameter: '{missing[0]}'."
        raise RequestError(message, param=missing[0], code="missing_required_parameter")


def text_of(content: str | list[Json] | None) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def frame(data: Json, event: str | None = None) -> bytes:
    return (f"event: {event}\n".encode() if event else b"") + b"data: " + encode(data) + b"\n\n"
