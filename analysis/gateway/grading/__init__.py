"""How much each change that a gateway made matters. The diff finds the changes, and this package grades them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import IgnoredFields, Location, RequestDiff, diff_requests, diff_responses
from tapdiff.analysis.diff.tools import renamed_tools
from tapdiff.analysis.gateway.fingerprint import fingerprint
from tapdiff.analysis.gateway.grading.emulation import FormatEmulation
from tapdiff.analysis.gateway.grading.graded import Direction, Graded, Protocols
from tapdiff.analysis.gateway.grading.history import ProxiedTurn, grade_history
from tapdiff.analysis.gateway.grading.response import grade_response, upstream_items
from tapdiff.analysis.gateway.grading.settings import grade_headers, grade_query, grade_settings
from tapdiff.analysis.gateway.grading.signatures import Signatures
from tapdiff.analysis.gateway.grading.tools import grade_tools
from tapdiff.analysis.gateway.id_mapping import GatewayEquivalence, IdMapping
from tapdiff.analysis.gateway.proxied_call import ProxiedCall, caller_left, partly_recorded, server_failed
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.registry import request_adapter, response_adapter


@dataclass(eq=False, slots=True)
class GradedCall:
    """A client call and its upstream call, with all that the gateway did between them."""

    proxied: ProxiedCall
    client: Call  # where each side's response is: the call itself, or the poll that finished it
    upstream: Call
    compares_responses: bool
    previous: Call | None  # the client call whose answer this one continues
    request: RequestDiff | None = None  # None where a side's request was not read
    entries: list[Graded] = field(default_factory=list)  # all of them, for the table
    reported: list[Graded] = field(default_factory=list)  # those with a severity
    ignored: list[Graded] = field(default_factory=list)  # those with a severity that `ignore-fields` covers

    def source_of(self, target: Location) -> Location | None:
        """Return the client's setting, tool or item that became the one at a location of the upstream request."""
        if self.request is None:
            return None
        for row in self.request.settings.rows:
            if row.sources and target.setting in row.targets:
                return Location(row.sources[0].path, setting=row.sources[0])
        for tools in self.request.tools.rows:
            if tools.sources and target.tool in tools.targets:
                return Location(tools.sources[0].path, tool=tools.sources[0])
        for items in self.request.items.rows:
            if items.sources and target.item in items.targets:
                item = next((one.item for one, another in items.pairs if another.item == target.item), None)
                return Location((item or items.sources[0]).path, item=item)
        return None


class Grader:
    def __init__(
        self, client: Traffic, upstream: Traffic, proxied_calls: Sequence[ProxiedCall], ignored: IgnoredFields
    ) -> None:
        self._client, self._upstream, self._ignored = client, upstream, ignored
        self._upstream_of = {proxied.client: proxied.upstream for proxied in proxied_calls}
        self._signatures = Signatures(proxied_calls)
        mapping = IdMapping(proxied_calls)
        self._in_request = GatewayEquivalence(mapping, in_response=False)
        self._in_response = GatewayEquivalence(mapping, in_response=True)

    def grade(self, proxied: ProxiedCall) -> GradedCall:
        client, upstream = self._client.final(proxied.client), self._upstream.final(proxied.upstream)
        compares = _brings_answer(proxied.client, self._client) and _are_comparable(client, upstream)
        parent = _turn(proxied.client, self._client).parent
        call = GradedCall(proxied, client, upstream, compares, parent.final if parent else None)
        call.entries = list(self._entries(call))
        for entry in call.entries:
            if entry.severity and entry.change:
                is_ignored = self._ignored.covers(entry.change) or self._ignored.matches(entry.field)
                (call.ignored if is_ignored else call.reported).append(entry)
        return call

    def _entries(self, call: GradedCall) -> Iterator[Graded]:
        sent, forwarded = call.proxied.client, call.proxied.forwarded
        client_names: dict[str, str] = {}
        emulation = FormatEmulation()
        if sent.protocol and forwarded.protocol:
            direction = Direction(sent, forwarded, Protocols(request_adapter(sent), request_adapter(forwarded)))
            if sent.method == "GET":
                yield from grade_query(direction)
            if sent.request and forwarded.request:
                turns = ProxiedTurn(_turn(sent, self._client), _turn(forwarded, self._upstream))
                call.request = request = diff_requests(sent, forwarded, self._in_request, turns.items())
                client_names = {after: before for before, after in renamed_tools(request.tools).items()}
                emulation = FormatEmulation(request)
                fields = [*grade_settings(direction, request.settings), *grade_tools(direction, request.tools)]
                yield from emulation.merged(fields, direction.protocols)
                yield from grade_headers(direction)
                history = grade_history(direction, turns, request.items, self._upstream_of)
                yield from self._signatures.in_request(direction, history)
        client, upstream = call.client, call.upstream
        if call.compares_responses:
            direction = Direction(upstream, client, Protocols(response_adapter(upstream), response_adapter(client)))
            given = emulation.as_answer(upstream_items(upstream.response, client.response), client.response.output_text)
            items = given, client.response.items
            response = diff_responses(upstream, client, self._in_response, items, client_names)
            yield from self._signatures.in_response(
                direction, list(grade_response(direction, response, call.proxied.rounds))
            )


def _turn(call: Call, traffic: Traffic) -> Turn:
    if turn := traffic.turn_of.get(call):
        return turn
    sent = call.request_or_empty.items
    return Turn(call, call, sent, sent_system=tuple([item for item in sent if item.is_instruction]))


def _brings_answer(call: Call, traffic: Traffic) -> bool:
    """The poll that finishes a background call is compared as that call's response, and not again as its own."""
    turn = traffic.turn_of.get(call)
    is_last_poll = turn is not None and turn.call is not call and turn.final is call
    return call.operation in ("create", "compact", "prepare", "retrieve") and not is_last_poll


def _are_comparable(client: Call, upstream: Call) -> bool:
    """How a client's call failed is a finding of its own. An answer that both sides got in part is still compared."""
    if server_failed(client):
        return server_failed(upstream) and fingerprint(client).answer == fingerprint(upstream).answer is not None
    if not (client.answered and upstream.answered) or partly_recorded(client) or partly_recorded(upstream):
        return False
    return not caller_left(client) and client.response.finish != "pending"
