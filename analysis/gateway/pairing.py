"""Which upstream calls each client call caused. The two sides need share no id, nor even a clock.

Calls are put in buckets by what they have in common, the most specific key first. Within a bucket a call looks only at
its nearest neighbours in time, so the work grows with the number of calls even where they are all the same.
"""

import logging
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from statistics import median

from rapidfuzz.fuzz import partial_ratio

from tapdiff.analysis.check import api_calls
from tapdiff.analysis.check.evaluate import is_api_call
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.gateway.fingerprint import (
    KEYS,
    LAST_RESORT,
    STRONG_KEYS,
    agreement,
    fingerprint,
    forwarded_ids,
    last_text,
)
from tapdiff.analysis.gateway.proxied_call import ProxiedCall, broke_off, server_failed
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.routes import address

_NEIGHBOURS = 16  # candidates in a bucket that a call looks at; it bounds the work where all calls are the same
_SLACK = 0.002  # seconds; HAR rounds its times to the millisecond
_ALIKE = 85  # of 100; a message inside a template, or with a few words masked, scores above it
_COMPARED_CHARACTERS = 300  # of a message; a partial match takes quadratic time
_LEAST_CHARACTERS = 12  # a shorter message is found inside any other
# What else a gateway posts while it handles a call: to its cache, its guardrails, its logs and for credentials.
_NO_MODEL_CALL = re.compile(
    r"embed|moderat|guard|analy[sz]e|anonymi[sz]e|rerank|token|speech|transcri|ingest|trace|metric|\blogs?\b",
    re.IGNORECASE,
)

_log = logging.getLogger(__name__)

type _Key = Callable[[Call], Hashable]


@dataclass(frozen=True)
class GatewayPairing:
    proxied_calls: list[ProxiedCall]
    client_only: list[Call]
    upstream_only: list[Call]


def pair(client: Traffic, upstream: Traffic) -> GatewayPairing:
    pairer = _Pairer(api_calls(client), api_calls(upstream))
    pairer.by_id()
    pairer.set_clocks()
    for key_name in STRONG_KEYS:
        pairer.by_content(key_name, timed=True)
    pairer.attach_rounds(upstream)
    pairer.attach_attempts(timed=True, answered=False)
    for key_name in STRONG_KEYS:
        pairer.by_content(key_name, timed=False)
    pairer.match("time", attrgetter("operation"), timed=True)
    pairer.match("similar question", attrgetter("operation"), timed=False, fits=pairer.alike)
    pairer.attach_attempts(timed=True, answered=True)  # only now, when no client call can claim them
    pairer.attach_attempts(timed=False, answered=False)
    pairer.by_content(LAST_RESORT, timed=False)
    pairer.with_unread(unread_calls(client), unread_calls(upstream))
    proxied_calls = sorted(pairer.proxied_calls, key=lambda proxied: proxied.client.number)
    return GatewayPairing(proxied_calls, list(filter(is_api_call, pairer.clients)), list(pairer.upstreams))


def unread_calls(traffic: Traffic) -> list[Call]:
    """Return the calls that may ask a model for an answer in an API with no adapter, such as Bedrock's or Ollama's."""
    others = [call for call in traffic.calls if call.method == "POST" and not is_api_call(call)]
    return [call for call in others if not _NO_MODEL_CALL.search(address(call.url).path)]


class _Pairer:
    def __init__(self, clients: list[Call], upstreams: list[Call]) -> None:
        self.clients = dict.fromkeys(clients)  # those still free, in order
        self.upstreams = dict.fromkeys(upstreams)
        self.proxied_calls: list[ProxiedCall] = []
        self._fingerprints = {call: fingerprint(call) for call in (*clients, *upstreams)}
        self._skew = 0.0  # what to add to the upstream side's clock
        self._clocks_set = False

    def by_id(self) -> None:
        """An id that several calls of one side carry, such as a session's, says nothing."""
        clients, upstreams = _by_id(self.clients), _by_id(self.upstreams)
        for found, (client, *others) in clients.items():
            upstream, *more = upstreams.get(found) or [client]
            free = client in self.clients and upstream in self.upstreams
            is_alike = client.operation == upstream.operation or _one_is_unread(client, upstream)
            if free and is_alike and not (others or more):
                self._join(client, upstream, "id")

    def with_unread(self, clients: list[Call], upstreams: list[Call]) -> None:
        """Of a call in another API, only the ids, the times and the status are known."""
        if not (clients or upstreams):
            return
        self.clients |= dict.fromkeys(clients)
        self.upstreams |= dict.fromkeys(upstreams)
        self._fingerprints |= {call: fingerprint(call) for call in (*clients, *upstreams)}
        self.by_id()
        paired = len(self.proxied_calls)
        self.match("time", attrgetter("method"), timed=True, fits=_one_is_unread)
        self.attach_attempts(timed=True, answered=False)
        self._clocks_set |= len(self.proxied_calls) > paired
        for key in (attrgetter("status"), server_failed):
            self.match("status and order", key, timed=False, fits=self._is_unread_and_untimed)

    def _is_unread_and_untimed(self, client: Call, upstream: Call) -> bool:
        return _one_is_unread(client, upstream) and not self._are_timed(client, upstream)

    def set_clocks(self) -> None:
        """Two hosts' clocks differ by as much as the pairs that are certain do."""
        key = partial(self._key, "question and answer")
        upstreams = _buckets(self.upstreams, key)
        certain = [(proxied.client, proxied.upstream) for proxied in self.proxied_calls]
        certain += [
            (calls[0], upstreams[found][0])
            for found, calls in _buckets(self.clients, key).items()
            if len(calls) == len(upstreams.get(found, ())) == 1
        ]
        timed = [pair for pair in certain if all(call.started_at for call in pair)]
        self._clocks_set = bool(timed)
        if sum(self._during(*pair) for pair in timed) * 2 < len(timed):
            self._skew = median(_middle(client) - _middle(upstream) for client, upstream in timed)

    def by_content(self, key_name: str, *, timed: bool) -> None:
        self.match(
            f"{key_name} and time" if timed else key_name,
            partial(self._key, key_name),
            timed=timed,
            fits=None if timed else self._may_be_late,
        )

    def _may_be_late(self, client: Call, upstream: Call) -> bool:
        """A failed call is not paired with an answer that the clocks put outside it: the gateway refused it."""
        return not (self._are_timed(client, upstream) and server_failed(client)) or server_failed(upstream)

    def _are_timed(self, client: Call, upstream: Call) -> bool:
        return bool(self._clocks_set and client.started_at and upstream.started_at)

    def match(self, how: str, key: _Key, *, timed: bool, fits: Callable[[Call, Call], bool] | None = None) -> None:
        upstreams = _buckets(self.upstreams, key)
        for found, clients in _buckets(self.clients, key).items():
            waiting = upstreams.get(found, [])
            if timed:
                waiting.sort(key=_start)
            # A call that the gateway refused must not take the place of a like one that it forwarded.
            for client in sorted(clients, key=server_failed):
                first = bisect_left(waiting, _start(client) - self._skew - _SLACK, key=_start) if timed else 0
                near = [
                    place
                    for place, upstream in enumerate(waiting[first : first + _NEIGHBOURS], first)
                    if (not timed or self._during(client, upstream)) and (fits is None or fits(client, upstream))
                ]
                if near:
                    scores = {at: self._fit(client, waiting[at], timed) for at in near} if near[1:] else {near[0]: ()}
                    self._join(client, waiting.pop(max(scores, key=scores.__getitem__)), how)

    def alike(self, client: Call, upstream: Call) -> bool:
        one, another = (last_text(call)[:_COMPARED_CHARACTERS] for call in (client, upstream))
        long_enough = min(len(one), len(another)) >= _LEAST_CHARACTERS
        return long_enough and self._may_be_late(client, upstream) and partial_ratio(one, another) >= _ALIKE

    def attach_rounds(self, traffic: Traffic) -> None:
        """A gateway that runs tools itself goes upstream several times, each time with the answer before."""
        for proxied in self.proxied_calls:
            first = last = traffic.turn_of.get(proxied.upstream)
            if first is None or last is None:
                continue
            loop = [proxied.upstream]
            while first.parent and self._take(proxied, first.parent.call):
                first = first.parent
                loop.insert(0, first.call)
            while last.children and self._take(proxied, last.children[0].call):
                last = last.children[0]
                loop.append(last.call)
            *proxied.rounds, proxied.upstream = loop

    def attach_attempts(self, *, timed: bool, answered: bool) -> None:
        """A free upstream call that asks what a paired one asks is another try: a failed one, or any if `answered`."""
        by_message: dict[Hashable, list[ProxiedCall]] = defaultdict(list)
        for proxied in self.proxied_calls:
            by_message[self._fingerprints[proxied.forwarded].last_message].append(proxied)
        place: Callable[[Call], float] = _start if timed else attrgetter("number")
        for proxied_calls in by_message.values():
            proxied_calls.sort(key=lambda proxied: place(proxied.upstream))
        for call in [call for call in self.upstreams if answered or broke_off(call)]:
            proxied_calls = by_message.get(self._fingerprints[call].last_message or "nothing", [])
            at = bisect_left(proxied_calls, place(call), key=lambda proxied: place(proxied.upstream))
            near = proxied_calls[at : at + _NEIGHBOURS] + proxied_calls[max(at - _NEIGHBOURS, 0) : at][::-1]
            owners = (one for one in near if (self._during(one.client, call) if timed else _follows(call, one)))
            if owner := next(owners, None):
                del self.upstreams[call]
                if server_failed(owner.upstream) and (call.number > owner.upstream.number or not server_failed(call)):
                    call, owner.upstream = owner.upstream, call
                owner.attempts.append(call)

    def _take(self, proxied: ProxiedCall, call: Call) -> bool:
        if call not in self.upstreams or not self._during(proxied.client, call):
            return False
        del self.upstreams[call]
        return True

    def _join(self, client: Call, upstream: Call, how: str) -> None:
        _log.debug("Paired client call #%d with upstream call #%d by %s.", client.number, upstream.number, how)
        del self.clients[client], self.upstreams[upstream]
        self.proxied_calls.append(ProxiedCall(client, upstream, how))

    def _key(self, key_name: str, call: Call) -> Hashable:
        return KEYS[key_name](self._fingerprints[call])

    def _during(self, client: Call, upstream: Call) -> bool:
        if not client.started_at or not upstream.started_at:
            return False
        return client.started_at - _SLACK <= upstream.started_at + self._skew <= _end(client) + _SLACK

    def _fit(self, client: Call, upstream: Call, timed: bool) -> tuple[float, ...]:
        one, another = self._fingerprints[client], self._fingerprints[upstream]
        same_end = server_failed(client) == server_failed(upstream)
        same_usage = _tokens(client) == _tokens(upstream)
        # An answer is passed on as soon as it is whole, so the ends are closer than the starts.
        lag = _end(client) - _end(upstream) - self._skew if timed else 0
        content = (same_end, one.system == another.system, agreement(client, upstream), same_usage)
        return (*content, lag >= -_SLACK, -abs(lag))


def _one_is_unread(client: Call, upstream: Call) -> bool:
    """Return whether a side is in another API, and the other is too or asks for an answer."""
    sides = client, upstream
    return not all(map(is_api_call, sides)) and all(call.generates or not is_api_call(call) for call in sides)


def _follows(attempt: Call, proxied: ProxiedCall) -> bool:
    """Whether the order of the calls makes it a retry, where the times cannot."""
    if attempt.started_at and proxied.client.started_at:
        return False
    return attempt.number < proxied.upstream.number or server_failed(proxied.upstream)


def _buckets(calls: Iterable[Call], key: _Key) -> dict[Hashable, list[Call]]:
    buckets = defaultdict(list)
    for call in calls:
        if (found := key(call)) is not None:
            buckets[found].append(call)
    return buckets


def _by_id(calls: Iterable[Call]) -> dict[str, list[Call]]:
    carriers = defaultdict(list)
    for call in calls:
        for found in sorted(forwarded_ids(call)):
            carriers[found].append(call)
    return carriers


def _tokens(call: Call) -> tuple[int | None, int | None] | None:
    return (usage.input, usage.output) if (usage := call.response.usage) else None


def _start(call: Call) -> float:
    return call.started_at or 0.0


def _end(call: Call) -> float:
    return _start(call) + (call.total_ms or call.headers_ms or 0) / 1000


def _middle(call: Call) -> float:
    return (_start(call) + _end(call)) / 2
