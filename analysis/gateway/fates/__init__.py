"""What became of each thing that crossed the gateway, there and back."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from analysis.gateway.clues import read_clues
from analysis.gateway.crossing import Crossing, broke, finished_by, hung_up, unrecorded
from analysis.gateway.fates.answer import trace_answer
from analysis.gateway.fates.headers import trace_headers, trace_limits, trace_query
from analysis.gateway.fates.history import trace_history
from analysis.gateway.fates.settings import trace_settings
from analysis.gateway.fates.swaps import Swaps
from analysis.gateway.fates.tools import match_tools, trace_tools
from analysis.gateway.fates.trace import Route, Trace
from analysis.gateway.fates.usage import trace_usage
from analysis.result import Side
from analysis.traffic import Traffic
from tap.model import Call, Protocol


class Tracer:
    def __init__(self, client: Side, upstream: Side, crossings: Sequence[Crossing], ignore: Sequence[str]) -> None:
        self._client, self._upstream = client.traffic, upstream.traffic
        self._upstream_of = {crossing.client: crossing.upstream for crossing in crossings}
        self._swaps = Swaps(crossings)
        self._patterns = tuple(pattern.replace("[", "[[]") for pattern in ignore)

    def traces(self, crossing: Crossing) -> list[Trace]:
        return [self._excused(trace) for trace in self._trace(crossing)]

    def answers(self, crossing: Crossing) -> tuple[Call, Call]:
        """The calls that hold the client's answer and the upstream's."""
        return finished_by(crossing.client, self._client), finished_by(crossing.upstream, self._upstream)

    def compares_answers(self, crossing: Crossing) -> bool:
        answers = self.answers(crossing)
        return _brings_answer(crossing.client, self._client) and (_answers_compare(*answers) or _broke_alike(*answers))

    def _trace(self, crossing: Crossing) -> Iterator[Trace]:
        client, forwarded = crossing.client, crossing.forwarded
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
        if self.compares_answers(crossing):
            told, said = self.answers(crossing)
            route = Route(said, told, _spoken(said), _spoken(told))
            yield from trace_answer(route, names, self._swaps, ran_tools=bool(crossing.rounds))
            if not broke(told):
                yield from trace_limits(route)
                yield from trace_usage(route, crossing.rounds)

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
    return not broke(told) and not hung_up(told) and told.answer.finish != "pending"


def _broke_alike(told: Call, said: Call) -> bool:
    """Whether an answer that broke off upstream reached the client as far as it went."""
    return broke(told) and broke(said) and read_clues(told).answer == read_clues(said).answer is not None


def _spoken(call: Call) -> Protocol:
    return "chat" if call.answer.shape == "chat" else "responses"


@lru_cache(maxsize=1 << 12)
def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    """A pattern covers what lies under the field that it names."""
    return any(fnmatchcase(name, pattern + tail) for pattern in patterns for tail in ("", ".*", "[[]*"))
