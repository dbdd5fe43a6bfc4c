"""How a call ended, and what it requested, in the words that every command uses."""

import re

from tapdiff.analysis.findings.formatting import joined
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.tap.exchange import Ending
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import Outcome, identifier, outcome
from tapdiff.tap.protocols.routes import address, deployment

_NO_RESPONSE: dict[Ending, Message] = {
    "no-connection": Message("no connection"),
    "timeout": Message("a timeout"),
    "upstream-closed": Message("a closed connection"),
}
# The parts of a URL's path that APIs and gateways define. Any other may be a key or a customer's name.
_API_SEGMENT = re.compile(
    r"""v\d{1,2}(?:(?:alpha|beta)\d?)? | api | beta | compat | inference | openai | anthropic | gemini | google
    | chat | completions? | responses? | messages? | conversations | items | input_items | input_tokens | count_tokens
    | cancel | compact | models | deployments | engines | projects | locations | publishers | endpoints | openapi
    | (?:stream)?GenerateContent | countTokens | (?:stream)?RawPredict | assistants | threads | runs | embeddings
    | files | batches | realtime | backend-api | codex""",
    re.VERBOSE | re.IGNORECASE,
)


def describe(call: Call) -> Message:
    """Return the outcome as a noun phrase, such as "HTTP 429 (rate_limit_exceeded)". It quotes no content."""
    match outcome(call):
        case Outcome.HTTP_ERROR:
            return Message("HTTP {}{}", call.status, _error_code(call))
        case Outcome.API_ERROR:
            return Message("an error{} under HTTP {}" if call.status else "an error{}", _error_code(call), call.status)
        case Outcome.NO_RESPONSE:
            return _NO_RESPONSE.get(call.ending, Message("no response"))
        case Outcome.NO_ANSWER:
            return Message("{} with no answer in its body ({})", _status(call), Name(call.response.shape))
        case Outcome.TRUNCATED:
            return Message("a truncated stream")
        case Outcome.STALLED:
            return Message("a stream that stalled" if call.answered else "no answer before the client gave up")
        case Outcome.CLIENT_CLOSED:
            return Message("a response that the client closed early")
        case Outcome.UNRECORDED:
            return Message(
                "a call still in flight" if call.in_flight else "a response that was not recorded to its end"
            )
        case Outcome.PENDING | Outcome.CANCELLED as state:
            return Message("a {} response", Name(state.value))
        case Outcome.COMPLETE:
            finish = identifier(call.response.wire_finish)
            return Message("{} ({})", _status(call), Name(finish)) if finish else _status(call)


def after_waiting(call: Call) -> Message:
    """Return such as " after 1.5 s", or nothing if the call has no times."""
    return Message(" after {:.1f} s", call.total_ms / 1000) if call.total_ms else Message()


def request_line(call: Call) -> Message:
    """Return such as "POST /v1/responses"."""
    return Message("{} {}", Name(call.method), call_path(call))


def call_path(call: Call) -> Message:
    return url_path(address(call.url).path, call.model, call.resource_id, deployment(call.url))


def url_name(url: str) -> Message:
    """Return a URL without its query or user. A shared report shows its host, and what `url_path` does."""
    origin, path, _ = address(url)
    scheme, separator, host = origin.rpartition("://")
    return joined(
        "", [Name(scheme), Message("://" if separator else ""), Name(host.rpartition("@")[2]), url_path(path)]
    )


def url_path(path: str, *names: str | None) -> Message:
    """Return a URL's path. A shared report shows only the parts that an API defines, and `names`."""
    parts: list[str] = []
    for part in re.split(r"([/:])", path):
        is_known = part in ("/", ":", *names) or _API_SEGMENT.fullmatch(part)
        parts.append(Name(part) if is_known else part)
    return joined("", parts)


def _status(call: Call) -> Message:
    return Message("HTTP {}", call.status) if call.status else Message("a response")


def _error_code(call: Call) -> Message:
    if (error := call.response.error) is None:
        return Message()
    code, param = identifier(error.code) or identifier(error.type), identifier(error.param)
    details = joined(", ", [Name(code or ""), WirePath(param or "")])
    return Message(" ({})", details) if details else Message()
