"""The time that a gateway adds."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tapdiff.analysis.gateway.proxied_call import ProxiedCall, caller_left, server_failed
from tapdiff.tap.model import Call


class TokenTimes(NamedTuple):
    """When a stream's tokens came, in milliseconds since its request."""

    first: float
    last: float

    @property
    def span(self) -> float:
        return self.last - self.first


def token_times(
    proxied: ProxiedCall, measures: Iterable[Callable[[Call], TokenTimes | None]] = ()
) -> tuple[TokenTimes, TokenTimes] | None:
    """Return the client's and the upstream's, measured in the same way."""
    client, upstream = proxied.client, proxied.upstream
    if not (client.stream and upstream.stream) or caller_left(client) or proxied.rounds:
        return None
    for measure in measures or (_from_events, _from_body):
        at_client, at_upstream = measure(client), measure(upstream)
        if at_client and at_upstream:
            return at_client, at_upstream
    return None


def _from_events(call: Call) -> TokenTimes | None:
    """Reasoning does not count: a gateway that leaves it out has not held the text back."""
    steps = [
        step
        for step in (call.stream.steps if call.stream else ())
        if step.carries_tokens and step.kind not in ("reasoning", "summary")
    ]
    first, last = (steps[0].first_ms, steps[-1].last_ms) if steps else (None, None)
    return None if first is None or last is None else TokenTimes(first, last)


def _from_body(call: Call) -> TokenTimes | None:
    """Some recorders put all the time before the headers, so a span of zero is unknown."""
    known = call.headers_ms is not None and call.total_ms is not None and call.total_ms > call.headers_ms
    return TokenTimes(call.headers_ms or 0, call.total_ms or 0) if known else None


def look_swapped(proxied_calls: Iterable[ProxiedCall]) -> bool:
    """Return whether every upstream call began before its client's and ended after it, which no gateway can do."""
    inside_out = []
    for proxied in proxied_calls:
        client, upstream = proxied.client, proxied.upstream
        if client.started_at and upstream.started_at and (added := added_ms(proxied)) is not None:
            lead_ms = (client.started_at - upstream.started_at) * 1000
            inside_out.append(0 < lead_ms < -added)
    return bool(inside_out) and all(inside_out)


def added_ms(proxied: ProxiedCall) -> float | None:
    """Return the client's wait less the upstream's. A call with several tries has no such figure."""
    client, upstream = proxied.client, proxied.upstream
    if proxied.attempts or proxied.rounds or caller_left(client) or server_failed(client):
        return None
    return client.total_ms - upstream.total_ms if client.total_ms and upstream.total_ms else None


def added_to_first_token_ms(proxied: ProxiedCall) -> float | None:
    """Only the events' own times can tell: a server may send its headers long before the first token."""
    found = None if proxied.attempts else token_times(proxied, [_from_events])
    return found[0].first - found[1].first if found else None
