"""What became of each thing that crossed the gateway, there and back."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.result import Side
from tapdiff.analysis.gateway.fingerprint import read_clues
from tapdiff.analysis.gateway.grading.answer import trace_answer
from tapdiff.analysis.gateway.grading.headers import trace_headers, trace_limits, trace_query
from tapdiff.analysis.gateway.grading.history import trace_history
from tapdiff.analysis.gateway.grading.id_mapping import Swaps
from tapdiff.analysis.gateway.grading.settings import trace_settings
from tapdiff.analysis.gateway.grading.tools import match_tools, trace_tools
from tapdiff.analysis.gateway.grading.trace import Route, Trace
from tapdiff.analysis.gateway.grading.usage import trace_usage
from tapdiff.analysis.gateway.proxied_call import ProxiedCall, broke, finished_by, hung_up, unrecorded
from tapdiff.tap.model import Call, Protocol


class Tracer:
    def __init__(
        self, client: Side, upstream: Side, proxied_calls: Sequence[ProxiedCall], ignore: Sequence[str]
    ) -> None:
        self._client, self._upstream = client.traffic, upstream.traffic
        self._upstream_of = {proxied.client: proxied.upstream for proxied in proxied_calls}
        self._swaps = Swaps(proxied_calls)
        self._patterns = tuple(pattern.replace("[", "[[]") for pattern in ignore)

    def traces(self, proxied: ProxiedCall) -> list[Trace]:
        return [self._excused(trace) for trace in self._trace(proxied)]

    def answers(self, proxied: ProxiedCall) -> tuple[Call, Call]:
        """The calls that hold the client's answer and the upstream's."""
        return finished_by(proxied.client, self._client), finished_by(proxied.upstream, self._upstream)

    def compares_answers(self, proxied: ProxiedCall) -> bool:
        answers = self.answers(proxied)
        return _brings_answer(proxied.client, self._client) and (_answers_compare(*answers) or _broke_alike(*answers))

    def _trace(self, proxied: ProxiedCall) -> Iterator[Trace]:
        client, forwarded = proxied.client, proxied.forwarded
        names: dict[str, str] = {}
        route = Route(client, forwarded, client.protocol or "responses", forwarded.protocol or "responses")
        if client.method == "GET":
            yield from trace_query(route)
        if client.request and forwarded.request and client.protocol and forwarded.protocol:
            tools = match_tools(client.request.tools, forwarded.request.tools)
            names = {theirs.name: mine.name for mine, theirs in tools if mine and theirs and mine.name and theirs.name}
            yield from trace_settings(route, client.request, forwarded.request)
            yield from trace_headers(route)
            yield from trace_tools(route, tools)
            yield from trace_history(route, self._client, self._upstream, self._upstream_of, names, self._swaps)
        if self.compares_answers(proxied):
            told, said = self.answers(proxied)
            route = Route(said, told, _spoken(said), _spoken(told))
            yield from trace_answer(route, names, self._swaps, ran_tools=bool(proxied.rounds))
            if not broke(told):
                yield from trace_limits(route)
                yield from trace_usage(route, proxied.rounds)

    def _excused(self, trace: Trace) -> Trace:
        if trace.severity and self._patterns and any(_matches(name, self._patterns) for name in trace.known_as):
            return trace._replace(severity=None, ignored=True)
        return trace


def _brings_answer(call: Call, traffic: Traffic) -> bool:
    """The poll that finishes a background call is compared as that call's answer."""
    turn = traffic.turn_of.get(call)
    is_last_poll = turn is not None and turn.call is not call and turn.final is call
    return call.operation in ("create", "compact", "retrieve") and not is_last_poll


def _answers_compare(told: Call, said: Call) -> bool:
    """A client's call that broke has no answer to compare, and how it broke is a finding of its own."""
    if not (told.answered and said.answered) or unrecorded(told) or unrecorded(said):
        return False
    return not broke(told) and not hung_up(told) and told.response.finish != "pending"


def _broke_alike(told: Call, said: Call) -> bool:
    """Whether an answer that broke off upstream reached the client as far as it went."""
    return broke(told) and broke(said) and read_clues(told).answer == read_clues(said).answer is not None


def _spoken(call: Call) -> Protocol:
    return "chat" if call.response.shape == "chat" else "responses"


@lru_cache(maxsize=1 << 12)
def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    """A pattern covers what lies under the field that it names."""
    return any(fnmatchcase(name, pattern + tail) for pattern in patterns for tail in ("", ".*", "[[]*"))
