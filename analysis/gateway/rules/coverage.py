"""How much the recording shows of the gateway."""

from collections.abc import Iterator

from tapdiff.analysis.findings.evidence import at_url, in_response
from tapdiff.analysis.findings.finding import Hit
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.analysis.gateway.rules.registry import COVERAGE_RULES, EVIDENCE_RULES
from tapdiff.analysis.gateway.unpaired import Coverage
from tapdiff.tap.model import Call

rule = COVERAGE_RULES.rule
_ROUTE_THROUGH = (
    "Record both sides at once, and have the gateway reach all its providers through tapdiff's --upstream-port."
)


@rule("error", "recording", title="Too few calls were found on both sides", fix=_ROUTE_THROUGH)
def gateway_too_few_paired(coverage: Coverage) -> Iterator[Hit]:
    """More than 5% of the client's calls could not be compared with an upstream call, so the run is inconclusive.

    `thresholds.min-paired` sets the share that must be compared. Calls that the gateway refused or served itself do
    not count.
    """
    return coverage.evidenced.shortfall(Message("compared"))


@EVIDENCE_RULES.rule(
    "error",
    "recording",
    title="No answer could be compared",
    fix="Record again, with at least one call that the upstream answers.",
)
def gateway_no_answer_compared(calls: list[Call]) -> Iterator[Hit]:
    """No response could be compared on both sides, so a pass would say nothing about what the gateway does to them.

    Either the client closed every call early, or one side uses an API that tapdiff does not read. It is not reported
    if the run fails for another reason.
    """
    message = Message("No answer could be compared on both sides, so what the gateway does to answers is untested.")
    yield Hit(message, (at_url(calls[0]),), calls=tuple(calls))


@rule("warning", "recording", title="An answered call is missing on the upstream side", fix=_ROUTE_THROUGH)
def gateway_call_not_seen_upstream(coverage: Coverage) -> Iterator[Hit]:
    """The client got an answer, but no recorded upstream call matches it, so its fields were not compared."""
    if coverage.evidenced.is_enough:
        for call in coverage.unexplained:
            model = Name(call.model) if call.model else Message("a model")
            message = Message("The gateway answered a call for {}, and no recorded upstream call matches it.", model)
            yield Hit(message, (at_url(call),))


@rule(
    "note",
    "gateway",
    title="The gateway handled a call itself",
    fix="No action is needed if the gateway is meant to cache or store responses.",
)
def gateway_served_call(coverage: Coverage) -> Iterator[Hit]:
    """The gateway answered from its cache or its own store, or the client disconnected before the call went
    upstream."""
    for call, original in coverage.served:
        if call.generates and call.response.finish:
            shown = (*([at_url(original)] if original else []), at_url(call))
            yield Hit(Message("The gateway answered from its cache, with no upstream call."), shown, "cache")
        else:
            yield Hit(Message("The gateway handled this call itself, with no upstream call."), (at_url(call),))


@rule(
    "error",
    "gateway",
    title="The gateway's cache served the wrong answer",
    fix="Put the whole request in the cache's key, or turn off semantic caching for this route.",
)
def gateway_served_wrong_answer(coverage: Coverage) -> Iterator[Hit]:
    """The gateway answered from its cache with the response to a different request."""
    for call, original in coverage.served_wrongly:
        message = Message(
            "The gateway served a cached response that belongs to a request with different input, system prompt, "
            "tools or output format."
        )
        shown = [in_response(one, "id", Name(one.response.id or "")) for one in (original, call)]
        yield Hit(message, tuple(shown))


@rule(
    "note",
    "gateway",
    title="An upstream call has no client call",
    fix="No action is needed if these are health checks or other clients' calls. The provider bills for them.",
)
def gateway_call_without_client(coverage: Coverage) -> Iterator[Hit]:
    """The gateway called the upstream, and no recorded client call matches that call."""
    if coverage.evidenced.is_enough:
        for call in coverage.upstream_only:
            yield Hit(
                Message("The gateway made an upstream call that no recorded client call caused."), (at_url(call),)
            )
