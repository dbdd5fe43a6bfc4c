"""The HTTP responses that go back to the app."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tapdiff.tap.exchange import NO_RECORDED_ANSWER
from tapdiff.tap.model import ApiError
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.openai.writing import write_error
from tapdiff.tap.protocols.translation import StreamEvent
from tapdiff.tap.protocols.write import frame

# "unmatched" means that the capture has no answer; "refused" is an error that a provider would give too.
type ServedAs = Literal["exact", "near", "forwarded", "unmatched", "refused", "other"]

REQUEST_ID_HEADER = "x-request-id"
QUICK_RETRY = {"retry-after-ms": "10"}  # the SDKs prefer it to Retry-After, and a test need not wait
NO_RETRY = {"x-should-retry": "false"}


@dataclass
class ServedResponse:
    status: int
    chunks: list[bytes]
    headers: dict[str, str] = field(default_factory=dict)
    streamed: bool = False
    dropped: bool = False  # the connection breaks after the chunks
    kind: ServedAs = "other"
    remark: str = ""  # for the terminal
    call: int | None = None  # its number among the model calls
    source: str | None = None  # the id of the recorded call that it comes from
    upstream_url: str | None = None  # where it comes from, if it was forwarded


class ResponseSource(NamedTuple):
    """Where a served response came from: a recorded call, or the upstream."""

    call_id: str | None = None
    upstream_url: str | None = None


class RefusedError(Exception):
    """Ends a request with an API error."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.response = refusal(status, message, code, param)


def refusal(status: int, message: str, code: str | None = None, param: str | None = None) -> ServedResponse:
    response = error_response(status, ApiError("", message, code, param=param), NO_RETRY)
    response.kind, response.remark = "refused", message
    return response


def no_recorded_answer(status: int, reason: str) -> ServedResponse:
    response = refusal(status, f"tapdiff serve has no recorded answer for this request. {reason}", NO_RECORDED_ANSWER)
    response.kind, response.remark = "unmatched", reason
    return response


def json_response(body: wire.Object, status: int = 200, headers: dict[str, str] | None = None) -> ServedResponse:
    return ServedResponse(status, [wire.to_json(body).encode()], {"content-type": "application/json"} | (headers or {}))


def error_response(status: int, error: ApiError, headers: dict[str, str] | None = None) -> ServedResponse:
    return json_response(write_error(error, status), status, headers)


def stream_response(events: Iterable[StreamEvent]) -> ServedResponse:
    headers = {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}
    return ServedResponse(200, list(map(frame, events)), headers, streamed=True)
