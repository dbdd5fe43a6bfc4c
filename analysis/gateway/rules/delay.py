"""The time that the gateway costs."""

from collections.abc import Iterator

from tapdiff.analysis.findings.evidence import at_event, in_header, in_response
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.analysis.gateway.grading.graded import Aspect, Treatment
from tapdiff.analysis.gateway.rules.registry import CALL_RULES, CheckedCall
from tapdiff.analysis.gateway.timing import TokenTimes, added_ms, token_times
from tapdiff.analysis.metrics.measures import spell
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call

rule = CALL_RULES.rule
_LEAST_HELD_MS = 250  # less than this is scheduling noise, and no reader notices it
_LEAST_DELAY_MS = 1000  # a healthy gateway adds tens of milliseconds, and a cold one some hundreds


@rule(
    "warning",
    "gateway",
    title="The gateway buffered the stream",
    fix="Turn off buffering and compression for text/event-stream. In nginx: proxy_buffering off, and no gzip for it.",
    explains=("stream-buffered",),
)
def gateway_buffered_stream(call: CheckedCall) -> Iterator[Hit]:
    """The upstream sent its tokens as they were generated, and the gateway held them back.

    tapdiff measures the time from the first token to the last on each side. It reports buffering if the client's time
    is at most half of the upstream's, and at least 250 ms shorter. A delay that is the same for every token is not
    buffering.
    """
    client, upstream = call.graded.proxied.client, call.graded.proxied.upstream
    # An answer that lost a part is over sooner for that reason.
    shorter = any(
        (entry.aspect, entry.treatment, entry.severity) == (Aspect.OUTPUT, Treatment.DROPPED, "error")
        for entry in call.graded.reported
    )
    if shorter or not (found := token_times(call.graded.proxied)):
        return
    at_client, at_upstream = found
    if at_upstream.span - at_client.span >= max(_LEAST_HELD_MS, at_upstream.span / 2):
        message = Message(
            "The gateway buffered the stream: the upstream sent its tokens over {}, "
            "and the client got them all within {}.",
            spell(at_upstream.span, "ms"),
            spell(at_client.span, "ms"),
        )
        shown = [_arrival(upstream, at_upstream), _arrival(client, at_client)]
        if encoding := header(client.response_headers, "content-encoding"):
            shown.append(in_header(client, "content-encoding", encoding))
        yield Hit(message, tuple(shown))


def _arrival(call: Call, times: TokenTimes) -> Evidence:
    return at_event(call, None, "", Message("from {} to {}", spell(times.first, "ms"), spell(times.last, "ms")))


@rule(
    "warning",
    "gateway",
    title="The gateway added a long delay",
    fix="Look for a queue, a rate limit, a guardrail or a slow database in the gateway.",
)
def gateway_slow(call: CheckedCall) -> Iterator[Hit]:
    """The gateway added more than a second to a call, and more time than the upstream itself took."""
    client, upstream = call.graded.proxied.client, call.graded.proxied.upstream
    added = added_ms(call.graded.proxied)
    if added is not None and added > max(_LEAST_DELAY_MS, upstream.total_ms or 0):
        took, waited = (spell(side.total_ms or 0, "ms") for side in (upstream, client))
        message = Message(
            "The gateway added a delay of {} to a call that took the upstream {}.", spell(added, "ms"), took
        )
        yield Hit(message, (in_response(upstream, Name("time"), took), in_response(client, Name("time"), waited)))
