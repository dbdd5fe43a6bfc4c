"""A call's outcome, tokens and times, in the words that every view uses."""

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.metrics.measures import spell, stops_short
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.fieldmap import TITLES

_ENDINGS = {
    "client-closed": "the client hung up",
    "upstream-closed": "the upstream hung up",
    "no-connection": "no connection",
    "timeout": "timed out",
    "interrupted": "the recorder was stopped",
}
_SHAPES = {"html": "HTML", "json": "other JSON"}


def api(call: Call) -> str:
    return TITLES[call.protocol] if call.protocol else "other"


def request_line(call: Call) -> str:
    return f"{'WebSocket' if call.socket else call.method} {call.url or '(no URL)'}"


def duration(ms: float | None) -> str:
    return "" if ms is None else spell(ms, "ms")


def tokens(call: Call) -> str:
    if (usage := call.response.usage) is None:
        return "not reported"
    sent, made = ("?" if count is None else f"{count:,}" for count in (usage.input, usage.output))
    cached = f" ({usage.cached:,} cached)" if usage.cached else ""
    reasoning = f" ({usage.reasoning:,} reasoning)" if usage.reasoning else ""
    return f"{sent} in{cached}, {made} out{reasoning}"


def times(call: Call) -> str:
    marks = {"headers": call.headers_ms, "first token": call.first_token_ms, "end": call.total_ms or None}
    return ", ".join(f"{name} {duration(ms)}" for name, ms in marks.items() if ms is not None) or "not timed"


def delivery(call: Call) -> str:
    return f"streamed in {counted(call.stream.events, 'event')}" if call.stream else "not streamed"


def trouble(call: Call) -> str:
    """Why there is no whole answer. Empty if there is one, even if the client hung up right after it."""
    answer = call.response
    if error := answer.error:
        code = error.code if error.code != str(call.status) else None
        return ": ".join(filter(None, [code or error.type, error.message])) or "error"
    if answer.finish is not None:
        return ""
    if call.ending in _ENDINGS:
        return ": ".join(filter(None, [_ENDINGS[call.ending], call.failure]))
    if "response-body" in call.gaps:
        return "the response's body was not recorded"
    if call.generates and not call.answered:
        return f"no answer: the body is {_SHAPES.get(answer.shape, answer.shape)}"
    return "the stream never finished" if call.generates and stops_short(call) else ""
