"""One run of the probes: which are sent, in what order, and what each found."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tapdiff.analysis.findings.message import Message, Name
from tapdiff.probe import PROBE_NAMES, ROUTES
from tapdiff.probe.capabilities import CAPABILITIES
from tapdiff.probe.capabilities.base import Capability
from tapdiff.probe.capabilities.state import store_false
from tapdiff.probe.prompts import CodeWord, code_words
from tapdiff.probe.request_builders import ChatBuilder, ResponsesBuilder
from tapdiff.probe.routes import BASELINE_REQUESTS, MOST_GUESSES, RouteSearch, find_route
from tapdiff.probe.session import (
    ProbeRequest,
    ProbeResponse,
    ProbeResult,
    ProbeSession,
    UnansweredError,
    is_unavailable,
)
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call

_FAILURES_IN_A_ROW = 3  # one or two may be chance; after that, each further probe would only wait for its timeout


def choose(only: Iterable[str] = (), skip: Iterable[str] = ()) -> list[Capability]:
    """Return the probes to run after `routes`, with those that they need. Names may be joined by commas."""
    wanted, unwanted = _parse_names(only), _parse_names(skip)
    if ROUTES in unwanted:
        raise TapdiffError("routes cannot be skipped, since every other probe needs it")
    chosen = [each for each in CAPABILITIES if not wanted or each.name in wanted]
    chosen = [each for each in chosen if unwanted.isdisjoint(part.name for part in (each, *each.needs))]
    return [each for each in CAPABILITIES if any(each is other or each in other.needs for other in chosen)]


def _parse_names(lists: Iterable[str]) -> set[str]:
    names = {name.strip() for names in lists for name in names.split(",")}
    for name in sorted(names.difference(PROBE_NAMES)):
        nearest = difflib.get_close_matches(name, PROBE_NAMES, n=1)
        advice = f"did you mean {nearest[0]}?" if nearest else f"they are {', '.join(PROBE_NAMES)}"
        raise TapdiffError(f"there is no probe named {name!r}: {advice}")
    return names


class ProbeRun:
    def __init__(
        self,
        capabilities: Sequence[Capability],
        model: str,
        max_tokens: int,
        transport: Callable[[ProbeRequest], ProbeResponse],
    ) -> None:
        words = defaultdict[str, CodeWord](code_words().__next__)
        self.capabilities = capabilities
        self.chat = ProbeSession(ChatBuilder(), model, max_tokens, transport, words.__getitem__)
        self.responses = ProbeSession(ResponsesBuilder(), model, max_tokens, transport, words.__getitem__)
        self.sessions = (self.chat, self.responses)  # Chat goes first, since it is the control
        self.routes: dict[ProbeSession, RouteSearch] = {}
        self.undeleted: list[Call] = []  # stored responses that the server did not delete

    @property
    def most_requests(self) -> int:
        """Return the most requests that the run can send, apart from retries and deletions."""
        total = 0
        for session in self.sessions:
            probes = sum(each.requests for each in self.capabilities if session.builder.protocol in each.subjects)
            # A protocol gets either the search for its route or its probes, never both.
            total += BASELINE_REQUESTS + bool(session.builder.older_limit_field) + max(probes, MOST_GUESSES)
        return total

    @property
    def has_wrong_base_url(self) -> bool:
        found_elsewhere = any(route.better_call for route in self.routes.values())
        return found_elsewhere and not self.responses.is_served

    def results_of(self, name: str) -> dict[ProbeSession, ProbeResult]:
        return {session: session.results[name] for session in self.sessions if name in session.results}

    def find_routes(self, base_path: str) -> None:
        for session in self.sessions:
            self.routes[session] = route = find_route(session, base_path)
            session.results[ROUTES] = replace(route.result, calls=tuple(session.calls))

    def run_probe(self, capability: Capability) -> None:
        for session in self.sessions:
            if session.builder.protocol not in capability.subjects:
                continue
            session.on_chat = self.chat.results.get(capability.name)
            start = len(session.calls)
            try:
                result = _skipped(capability, session) or capability.run(session)
            except UnansweredError as stop:
                result = stop.result
            calls = [*session.calls[start:], *(evidence.call for evidence in result.evidence)]
            if not calls and result.works:  # it was read off the baselines
                calls = [session.bare.call, session.briefed.call]
            session.results[capability.name] = replace(result, calls=tuple(dict.fromkeys(calls)))

    def clean_up(self) -> None:
        """Delete each response that the server was asked to store, or is known to have stored."""
        session = self.responses
        tested = session.results.get(store_false.name)
        stores_all = tested is not None and tested.support == "silently ignored"
        stored = {
            call.response.id: call
            for call in session.calls
            if call.generates and call.answered and call.response.id
            if stores_all or call.response.stored or (call.value("store") and call.response.stored is None)
        }
        self.undeleted = list(stored.values())
        for response_id, call in stored.items():
            deletion = session.send_to_stored("DELETE", response_id).call
            if deletion.status is None:
                break
            if deletion.status < 300 and deletion.response.shape in ("json", "empty"):
                self.undeleted.remove(call)


def _skipped(capability: Capability, session: ProbeSession) -> ProbeResult | None:
    if not session.is_served:
        return ProbeResult("skipped")
    for need in capability.needs:
        if not session.results[need.name].works:
            return ProbeResult("skipped", Message("needs {}", Name(need.name)))
    if all(map(is_unavailable, session.calls[-_FAILURES_IN_A_ROW:])):
        return ProbeResult("skipped", Message("the server stopped answering"))
    return None
