"""How a call ended. Every command takes the answer from here."""

import re
from enum import Enum

from tapdiff.tap.exchange import CONCURRENT, SNAPSHOT_HEADER, Ending, header
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import response_adapter


class Outcome(Enum):
    COMPLETE = "complete"  # a whole answer; for a request that generates nothing, any success
    PENDING = "pending"  # a background response that is still running
    CANCELLED = "cancelled"
    HTTP_ERROR = "HTTP error"
    API_ERROR = "API error"  # an error under a success status
    NO_RESPONSE = "no response"
    NO_ANSWER = "no answer"  # a success status with another body, such as HTML
    TRUNCATED = "truncated"  # the server ended a stream before its last event
    STALLED = "stalled"  # the client gave up waiting for the server
    CLIENT_CLOSED = "client closed"  # the client left in the middle of an answer
    UNRECORDED = "not recorded"  # the recording does not show how it ended


_FAILURES = frozenset(
    [Outcome.HTTP_ERROR, Outcome.API_ERROR, Outcome.NO_RESPONSE, Outcome.NO_ANSWER, Outcome.TRUNCATED, Outcome.STALLED]
)
_STALL_MS = 10_000  # a model that is writing does not pause this long
_OVERLAP_SHARE = 0.5  # a call that starts this early in another cannot have waited for it, even with inexact times
KEEP_ALIVES = ("keepalive", "ping")
_IDENTIFIER = re.compile(r"[A-Za-z_][\w.\[\]-]{0,79}", re.ASCII)
_NO_RESPONSE: tuple[Ending, ...] = ("no-connection", "timeout", "upstream-closed")


def outcome(call: Call) -> Outcome:
    response, status = call.response, call.status or 0
    if status >= 300 and (status >= 400 or call.generates):
        return Outcome.HTTP_ERROR
    if response.error is not None or response.finish == "failed":
        return Outcome.API_ERROR
    if response.finish == "cancelled":
        return Outcome.CANCELLED
    if response.finish == "pending" and (call.stream is None or call.value("background")):
        return Outcome.PENDING
    if call.answered and not _lacks_end(call):
        return Outcome.COMPLETE  # also where the client left right after the last event
    if call.ending == "interrupted" or ("response-body" in call.gaps and call.ending in ("complete", "unknown")):
        return Outcome.UNRECORDED
    if call.ending == "client-closed":
        was_receiving = call.answered or (status and not call.generates)
        return Outcome.CLIENT_CLOSED if was_receiving and silence_ms(call) < _STALL_MS else Outcome.STALLED
    if call.answered:
        return Outcome.TRUNCATED
    if call.ending in _NO_RESPONSE or (not status and response.shape == "empty"):
        return Outcome.NO_RESPONSE
    return Outcome.NO_ANSWER if call.generates else Outcome.COMPLETE


def failed(call: Call) -> bool:
    """Return whether the call gave no usable answer, by no choice of the client or the recorder."""
    return outcome(call) in _FAILURES


def overlaps(call: Call, earlier: Call) -> bool:
    """Return whether a call began while an earlier one ran. Equal times mean that the file has no real ones."""
    if header(call.response_headers, SNAPSHOT_HEADER) == CONCURRENT:
        return True
    if not (call.started_at and earlier.started_at and earlier.total_ms) or call.started_at == earlier.started_at:
        return False
    return call.started_at < earlier.started_at + earlier.total_ms / 1000 * _OVERLAP_SHARE


def silence_ms(call: Call) -> float:
    """Return the time from a stream's last event to the end of the call, or 0 if unknown. A keep-alive is no event."""
    steps = reversed(call.stream.steps if call.stream else ())
    last_ms = next((step.last_ms for step in steps if step.type not in KEEP_ALIVES), None)
    return call.total_ms - last_ms if call.total_ms and last_ms is not None else 0


def identifier(text: str | None) -> str | None:
    """Return an error's code, type or param if it is a name. Some servers put a sentence there that quotes a prompt."""
    return text if text and _IDENTIFIER.fullmatch(text) else None


def _lacks_end(call: Call) -> bool:
    """Return whether a stream stopped early. Some servers give no finish reason, and still send the done marker."""
    if call.stream is None or call.response.finish not in (None, "pending"):
        return False
    has_marker = any(step.kind == "done" for step in call.stream.steps)
    return not (has_marker and response_adapter(call).has(Feature.DONE_MARKER))
