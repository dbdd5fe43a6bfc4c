"""The time that the gateway costs."""

from collections.abc import Iterator

from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.analysis.gateway.rules.registry import CROSSING_RULES, Case
from tapdiff.analysis.gateway.timing import Flow, added_ms, flows
from tapdiff.analysis.metrics.measures import spell
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call

rule = CROSSING_RULES.rule
_LEAST_HELD_MS = 250
_LEAST_DELAY_MS = 1000


@rule(
    "warning",
    "gateway",
    fix="Turn off buffering and compression for text/event-stream. In nginx: proxy_buffering off, and no gzip for it.",
    explains=("stream-buffered",),
)
def gateway_buffered_stream(case: Case) -> Iterator[Hit]:
    """The upstream sent its tokens as they came, and the gateway held them back.

    The first token was held at least 250 ms longer than the last, and for at least half of the upstream's stream. A
    delay that is the same for every token is not buffering.
    """
    client, upstream = case.proxied.client, case.proxied.upstream
    shorter = any((trace.topic, trace.fate, trace.severity) == ("answer", "dropped", "error") for trace in case.traces)
    if shorter or not (found := flows(case.proxied)):
        return
    mine, theirs = found
    if theirs.span - mine.span >= max(_LEAST_HELD_MS, theirs.span / 2):
        message = (
            f"The gateway buffered the stream: the upstream sent its tokens over {spell(theirs.span, 'ms')}, "
            f"and the client got them all within {spell(mine.span, 'ms')}."
        )
        shown = [_arrival(upstream, theirs), _arrival(client, mine)]
        if encoding := header(client.response_headers, "content-encoding"):
            shown.append(Evidence(client, "header", "content-encoding", encoding, public=True))
        yield Hit(message, tuple(shown))


def _arrival(call: Call, flow: Flow) -> Evidence:
    return Evidence(call, "event", value=f"from {spell(flow.first, 'ms')} to {spell(flow.last, 'ms')}", public=True)


@rule("warning", "gateway", fix="Look for a queue, a rate limit, a guardrail or a slow database in the gateway.")
def gateway_slow(case: Case) -> Iterator[Hit]:
    """The gateway added over a second to a call, and more than the upstream itself took."""
    client, upstream = case.proxied.client, case.proxied.upstream
    added = added_ms(case.proxied)
    if added is not None and added > max(_LEAST_DELAY_MS, upstream.total_ms or 0):
        times = [(call, spell(call.total_ms or 0, "ms")) for call in (upstream, client)]
        message = f"The gateway added a delay of {spell(added, 'ms')} to a call that took the upstream {times[0][1]}."
        yield Hit(message, tuple([Evidence(call, "response", "time", took, public=True) for call, took in times]))
