"""A call's outcome, tokens and times, in the words that `show` and `record` use."""

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.outcomes import describe
from tapdiff.analysis.metrics.measures import spell
from tapdiff.show.lines import StyledText
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import Outcome, failed, outcome
from tapdiff.tap.protocols.registry import adapter


def api(call: Call) -> str:
    return adapter(call.protocol).title if call.protocol else "other"


def request_line(call: Call) -> str:
    return f"{'WebSocket' if call.socket else call.method} {call.url or '(no URL)'}"


def status(call: Call, absent: str = "---") -> StyledText:
    return str(call.status or absent), "bold red" if failed(call) else "green"


def duration(ms: float | None) -> str:
    return "" if ms is None else spell(ms, "ms")


def tokens(call: Call) -> str:
    if (usage := call.response.usage) is None:
        return "not reported"
    input_count, output_count = ("?" if count is None else f"{count:,}" for count in (usage.input, usage.output))
    cached = f" ({usage.cached:,} cached)" if usage.cached else ""
    reasoning = f" ({usage.reasoning:,} reasoning)" if usage.reasoning else ""
    return f"{input_count} in{cached}, {output_count} out{reasoning}"


def times(call: Call) -> str:
    moments = {"headers": call.headers_ms, "first token": call.first_token_ms, "end": call.total_ms or None}
    return ", ".join(f"{name} {duration(ms)}" for name, ms in moments.items() if ms is not None) or "not timed"


def delivery(call: Call) -> str:
    return f"streamed in {counted(call.stream.events, 'event')}" if call.stream else "not streamed"


def failure(call: Call) -> str:
    """Return why there is no whole answer, with the server's or the connection's own words. Empty if there is one."""
    if outcome(call) in (Outcome.COMPLETE, Outcome.PENDING, Outcome.CANCELLED):
        return ""
    detail = call.response.error.message if call.response.error else call.failure
    return f"{describe(call)}: {detail}" if detail else describe(call)
