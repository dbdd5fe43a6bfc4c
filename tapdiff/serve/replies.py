"""What goes back to the app."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from tapdiff.tap.model import ApiError
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.openai.writing import write_error
from tapdiff.tap.protocols.translation import StreamEvent
from tapdiff.tap.protocols.write import frame

type Verdict = Literal["exact", "near", "unmatched", "refused", "other"]

QUICK_RETRY = {"retry-after-ms": "10"}  # the SDKs prefer it to Retry-After, and a test need not wait
NO_RETRY = {"x-should-retry": "false"}


@dataclass
class Reply:
    status: int
    pieces: list[bytes]
    headers: dict[str, str] = field(default_factory=dict)
    streamed: bool = False
    dropped: bool = False  # the connection breaks after the pieces
    verdict: Verdict = "other"
    remark: str = ""  # for the terminal
    call: int | None = None  # its place among the requests for an answer


class RefusedError(Exception):
    """Ends a request with an API error."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.reply = error_reply(status, ApiError("", message, code, param=param), NO_RETRY)
        self.reply.verdict, self.reply.remark = "refused", message


def json_reply(body: wire.Object, status: int = 200, headers: dict[str, str] | None = None) -> Reply:
    return Reply(status, [wire.to_json(body).encode()], {"content-type": "application/json"} | (headers or {}))


def error_reply(status: int, error: ApiError, headers: dict[str, str] | None = None) -> Reply:
    return json_reply(write_error(error, status), status, headers)


def stream_reply(events: Iterable[StreamEvent]) -> Reply:
    headers = {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}
    return Reply(200, list(map(frame, events)), headers, streamed=True)
