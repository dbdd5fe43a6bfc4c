"""How much the recording shows of the gateway."""

from collections.abc import Iterator

from tapdiff.analysis.findings.evidence import at_url, in_response
from tapdiff.analysis.findings.finding import Hit
from tapdiff.analysis.findings.message import Message
from tapdiff.analysis.gateway.rules.registry import COVERAGE_RULES, EVIDENCE_RULES
from tapdiff.analysis.gateway.unpaired import Coverage
from tapdiff.tap.model import Call

rule = COVERAGE_RULES.rule
_ROUTE_THROUGH = "Record both sides at once, and point every one of the gateway's providers at the upstream listener."


@rule("error", "recording", fix=_ROUTE_THROUGH)
def gateway_too_few_paired(coverage: Coverage) -> Iterator[Hit]:
    """Over a twentieth of the client's calls could not be compared with an upstream call, so the run is inconclusive.

    `thresholds.min-paired` sets the share. Calls that the gateway refused or served itself are left out of it.
    """
    return coverage.evidenced.shortfall(Message("compared"))


@EVIDENCE_RULES.rule("error", "recording", fix="Record again, with at least one call that the upstream answers.")
def gateway_no_answer_compared(calls: list[Call]) -> Iterator[Hit]:
    """No call brought an answer or a failure through the gateway, so a pass would say nothing of the way back.

    The client left each call, or one side is in an API that tapdiff does not read. It is not reported where the run
    fails anyway.
    """
    message = "No answer could be compared on both sides, so what the gateway does to answers is untested."
    yield Hit(message, (at_url(calls[0]),), calls=tuple(calls))


@rule("warning", "recording", fix=_ROUTE_THROUGH)
def gateway_call_not_seen_upstream(coverage: Coverage) -> Iterator[Hit]:
    """The client got an answer that no recorded upstream call explains, so nothing is known of its fields."""
    if coverage.evidenced.is_enough:
        for call in coverage.unexplained:
            message = f"The gateway answered a call for {call.model or 'a model'} with no recorded upstream call."
            yield Hit(message, (at_url(call),))


@rule("note", "gateway", fix="Nothing, if the gateway is meant to cache or store responses.")
def gateway_served_call(coverage: Coverage) -> Iterator[Hit]:
    """The gateway dealt with a call itself: from its cache or its own store, or the client left before it went on."""
    for call, original in coverage.served:
        if call.generates and call.response.finish:
            shown = (*([at_url(original)] if original else []), at_url(call))
            yield Hit("The gateway answered from its cache, with no upstream call.", shown, "cache")
        else:
            yield Hit("The gateway dealt with this call itself, with no upstream call.", (at_url(call),))


@rule("error", "gateway", fix="Put the whole request in the cache's key, or turn off semantic caching for this route.")
def gateway_served_wrong_answer(coverage: Coverage) -> Iterator[Hit]:
    """The gateway answered from its cache with the response to another request."""
    for call, original in coverage.served_wrongly:
        message = "The gateway served a cached response to a request with another input, prompt, tools or format."
        shown = [in_response(one, "id", one.response.id or "") for one in (original, call)]
        yield Hit(message, tuple(shown))


@rule("note", "gateway", fix="Nothing, if these are health checks or other clients' calls. They are billed.")
def gateway_call_without_client(coverage: Coverage) -> Iterator[Hit]:
    """The gateway called the upstream, and no recorded client call explains it."""
    if coverage.evidenced.is_enough:
        for call in coverage.upstream_only:
            yield Hit("The gateway made an upstream call that no recorded client call caused.", (at_url(call),))
