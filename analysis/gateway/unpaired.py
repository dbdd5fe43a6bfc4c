"""Calls that are on one side only, and why."""

import logging
from collections.abc import Hashable
from dataclasses import dataclass, field

from tapdiff.analysis.check.coverage import CallCounts, Evidenced
from tapdiff.analysis.findings.evidence import at_url
from tapdiff.analysis.findings.outcomes import describe
from tapdiff.analysis.findings.result import Side
from tapdiff.analysis.gateway.fingerprint import fingerprint
from tapdiff.analysis.gateway.pairing import GatewayPairing
from tapdiff.analysis.gateway.proxied_call import caller_left, server_failed
from tapdiff.tap.model import Call

_log = logging.getLogger(__name__)


@dataclass
class Coverage:
    """How much of the client's side is explained."""

    upstream_only: list[Call]
    refused: list[Call] = field(default_factory=list)
    served: list[tuple[Call, Call | None]] = field(default_factory=list)  # each with the call whose answer it repeats
    served_wrongly: list[tuple[Call, Call]] = field(default_factory=list)  # with the answer to another request
    unexplained: list[Call] = field(default_factory=list)
    evidenced: Evidenced = field(init=False)  # of the calls that the gateway did not refuse or serve itself


def explain_unpaired(pairing: GatewayPairing, client: Side, min_paired: float) -> Coverage:
    """Return the unpaired calls by the reason that they have no counterpart, and log each reason."""
    coverage = Coverage(pairing.upstream_only)
    forwarded = [proxied.client for proxied in pairing.proxied_calls] if pairing.client_only else []
    by_content = {_content(call): call for call in forwarded if call.answered}
    by_id = {call.response.id: call for call in forwarded if call.response.id and call.generates}
    for call in pairing.client_only:
        same_id = by_id.get(call.response.id or "") if call.generates else None
        same_content = by_content.get(_content(call))
        if server_failed(call):
            coverage.refused.append(call)
            why = f"it ended in {describe(call)}, and no upstream call fits it, so the gateway refused it"
        elif (
            same_id and _request(same_id) != _request(call) and fingerprint(same_id).answer == fingerprint(call).answer
        ):
            coverage.served_wrongly.append((call, same_id))
            why = f"it got the response of client call #{same_id.number}, whose request differs"
        elif why := _why_served(call, same_content):
            coverage.served.append((call, same_content))
        else:
            coverage.unexplained.append(call)
            why = "no unpaired upstream call has a matching id, message, answer or time"
        _log.debug("Client call #%d is unpaired: %s.", call.number, why)
    for call in pairing.upstream_only:
        _log.debug(
            "Upstream call #%d is unpaired: it is not the request, a retry or a tool loop step of any client call.",
            call.number,
        )
    paired = {proxied.client: proxied.forwarded for proxied in pairing.proxied_calls}
    counts = CallCounts.compared(client, paired, list(map(at_url, coverage.unexplained)))
    coverage.evidenced = Evidenced.compared(client, counts, min_paired)
    return coverage


def _why_served(call: Call, same_content: Call | None) -> str:
    """Return why the gateway needed no upstream call, or "" if nothing shows that."""
    if same_content:
        return f"it repeats the request and the answer of client call #{same_content.number}"
    if any("cache" in name.lower() and "hit" in value.lower() for name, value in call.response_headers):
        return "a response header reports a cache hit"
    if not call.generates:
        return "it does not call a model, so the gateway may answer it from its own store"
    return "the client disconnected before the gateway called the upstream" if caller_left(call) else ""


def _content(call: Call) -> Hashable:
    digests = fingerprint(call)
    return digests.dialogue, digests.answer


def _request(call: Call) -> object:
    digests = fingerprint(call)
    tools = call.request and [tool.label for tool in call.request.tools]
    return digests.dialogue, digests.system, tools, call.value("output_format"), call.value("previous_response_id")
