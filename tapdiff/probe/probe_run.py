"""One run of the probes: which are sent, in what order, and what each found."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tapdiff.probe import routes
from tapdiff.probe.capabilities import CAPABILITIES
from tapdiff.probe.capabilities.state import echoed_store, store_false
from tapdiff.probe.capability import Capability
from tapdiff.probe.dialects import Chat, Responses
from tapdiff.probe.prompts import CodeWord, code_words
from tapdiff.probe.session import PASSING_STATUSES, Send, Session, UnansweredError
from tapdiff.probe.verdict import Verdict
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call, Protocol

ROUTES = "routes"
_FAILURES_IN_A_ROW = 3


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    calls: tuple[Call, ...] = ()


def choose(only: Iterable[str] = (), skip: Iterable[str] = ()) -> list[Capability]:
    """The probes to run after the routes, with those that they need. Names may be joined by commas."""
    wanted, unwanted = _named(only), _named(skip)
    if ROUTES in unwanted:
        raise TapdiffError("routes cannot be skipped, since every other probe needs it")
    chosen = [each for each in CAPABILITIES if not wanted or each.name in wanted]
    chosen = [each for each in chosen if unwanted.isdisjoint(part.name for part in (each, *each.needs))]
    return [each for each in CAPABILITIES if any(each is other or each in other.needs for other in chosen)]


def _named(lists: Iterable[str]) -> set[str]:
    known = [ROUTES, *(each.name for each in CAPABILITIES)]
    names = {name.strip() for names in lists for name in names.split(",")}
    for name in sorted(names.difference(known)):
        nearest = difflib.get_close_matches(name, known, n=1)
        advice = f"did you mean {nearest[0]}?" if nearest else f"they are {', '.join(known)}"
        raise TapdiffError(f"there is no probe named {name!r}: {advice}")
    return names


class ProbeRun:
    """Chat goes first in each probe, since it is the control for Responses."""

    def __init__(self, capabilities: Sequence[Capability], model: str, max_tokens: int, send: Send) -> None:
        words = defaultdict[str, CodeWord](code_words().__next__)
        self.capabilities = capabilities
        self.model = model
        self.sessions: dict[Protocol, Session] = {
            dialect.protocol: Session(dialect, model, max_tokens, send, words.__getitem__)
            for dialect in (Chat(), Responses())
        }
        self.routes: dict[Protocol, routes.Route] = {}
        self.outcomes: dict[str, dict[Protocol, Outcome]] = defaultdict(dict)
        self.left_behind: list[Call] = []  # stored responses that could not be deleted

    @property
    def most_requests(self) -> int:
        """Deletions aside. A protocol gets either the search for its route or its probes, never both."""
        planned = (
            sum(each.requests for each in self.capabilities if session in each.subjects) for session in self.sessions
        )
        return 1 + sum(max(routes.REQUESTS + count, 1 + routes.MOST_GUESSES) for count in planned)  # 1: max_tokens

    @property
    def excused(self) -> set[Call]:
        return {call for session in self.sessions.values() for call in session.excused}

    @property
    def has_wrong_base_url(self) -> bool:
        found_elsewhere = any(route.better_call for route in self.routes.values())
        return found_elsewhere and self.routes["responses"].verdict.state != "works"

    def find_routes(self, base_path: str) -> None:
        for protocol, session in self.sessions.items():
            self.routes[protocol] = route = routes.find_route(session, base_path)
            self.outcomes[ROUTES][protocol] = Outcome(route.verdict, tuple(session.calls))

    def try_capabilities(self, on_start: Callable[[str], None]) -> None:
        for capability in self.capabilities:
            on_start(capability.name)
            found = self.outcomes[capability.name]
            for protocol in capability.subjects:
                session = self.sessions[protocol]
                session.control = found["chat"].verdict if "chat" in found else None
                start = len(session.calls)
                verdict = self._obstacle(capability, session) or _verdict_of(capability, session)
                shown = [*session.calls[start:], *(evidence.call for evidence in verdict.evidence)]
                if not shown and verdict.state == "works":  # it was read off the controls
                    shown = [session.bare.call, session.briefed.call]
                found[protocol] = Outcome(verdict, tuple(dict.fromkeys(shown)))

    def clean_up(self) -> None:
        """Deletes each response that the server was asked to keep, or is known to have kept."""
        session = self.sessions["responses"]
        tested = self.outcomes.get(store_false.name, {}).get("responses")
        keeps_all = tested is not None and tested.verdict.state == "silently ignored"
        kept = {
            call.response.id: call
            for call in session.calls
            if call.generates and call.answered and call.response.id
            if keeps_all or echoed_store(call) or (call.value("store") and echoed_store(call) is None)
        }
        self.left_behind = list(kept.values())
        for response_id, call in kept.items():
            deletion = session.at_response("DELETE", response_id).call
            if deletion.status is None:
                break
            if deletion.status < 300 and deletion.response.shape in ("json", "empty"):
                self.left_behind.remove(call)

    def _obstacle(self, capability: Capability, session: Session) -> Verdict | None:
        for name in (ROUTES, *(need.name for need in capability.needs)):
            if self.outcomes[name][session.dialect.protocol].verdict.state != "works":
                return Verdict("skipped", "" if name == ROUTES else f"needs {name}")
        if all(call.status is None or call.status in PASSING_STATUSES for call in session.calls[-_FAILURES_IN_A_ROW:]):
            return Verdict("skipped", "the server stopped answering")
        return None


def _verdict_of(capability: Capability, session: Session) -> Verdict:
    try:
        return capability.run(session)
    except UnansweredError as stop:
        return stop.verdict
