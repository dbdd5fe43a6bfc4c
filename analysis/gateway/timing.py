"""The time that a gateway adds."""

from collections.abc import Iterable
from typing import NamedTuple

from tapdiff.analysis.gateway.proxied_call import ProxiedCall, broke, hung_up
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.response import carries_tokens


class Flow(NamedTuple):
    """When a stream's tokens came, in milliseconds since its request."""

    first: float
    last: float

    @property
    def span(self) -> float:
        return self.last - self.first


def flows(proxied: ProxiedCall) -> tuple[Flow, Flow] | None:
    """The client's and the upstream's, measured in the same way."""
    client, upstream = proxied.client, proxied.upstream
    if not (client.stream and upstream.stream) or hung_up(client) or proxied.rounds:
        return None
    for measure in (_token_flow, _body_flow):
        mine, theirs = measure(client), measure(upstream)
        if mine and theirs:
            return mine, theirs
    return None


def _token_flow(call: Call) -> Flow | None:
    """Reasoning does not count: a gateway that leaves it out has not held the text back."""
    steps = [
        step
        for step in (call.stream.steps if call.stream else ())
        if carries_tokens(step.type) and "reasoning" not in step.type
    ]
    first, last = (steps[0].first_ms, steps[-1].last_ms) if steps else (None, None)
    return None if first is None or last is None else Flow(first, last)


def _body_flow(call: Call) -> Flow | None:
    """Some recorders put all the time before the headers, so a span of zero is unknown."""
    known = call.headers_ms is not None and call.total_ms is not None and call.total_ms > call.headers_ms
    return Flow(call.headers_ms or 0, call.total_ms or 0) if known else None


def look_swapped(proxied_calls: Iterable[ProxiedCall]) -> bool:
    """Whether every upstream call began before its client's and ended after it, which no gateway can bring about."""
    inside_out = []
    for proxied in proxied_calls:
        client, upstream = proxied.client, proxied.upstream
        if client.started_at and upstream.started_at and (added := added_ms(proxied)) is not None:
            lead_ms = (client.started_at - upstream.started_at) * 1000
            inside_out.append(0 < lead_ms < -added)
    return bool(inside_out) and all(inside_out)


def added_ms(proxied: ProxiedCall) -> float | None:
    """The client's wait less the upstream's. A call with several tries has no such figure."""
    client, upstream = proxied.client, proxied.upstream
    if proxied.attempts or proxied.rounds or hung_up(client) or broke(client):
        return None
    return client.total_ms - upstream.total_ms if client.total_ms and upstream.total_ms else None


def added_to_first_token_ms(proxied: ProxiedCall) -> float | None:
    found = None if proxied.attempts else flows(proxied)
    return found[0].first - found[1].first if found else None
