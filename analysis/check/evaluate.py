"""Running the rules of `check` on one call, on a whole capture, or on calls as they finish."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tapdiff.analysis.check.rules import registry
from tapdiff.analysis.check.stream_index import StreamIndex
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.caches import clear_capture_caches
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Evidence, Finding, Hit, Hits, Rule, gather, worst_first
from tapdiff.analysis.findings.formatting import sentences
from tapdiff.analysis.findings.message import Message
from tapdiff.analysis.findings.suppression import suppress
from tapdiff.analysis.findings.terms import title_of
from tapdiff.tap.exchange import Notice
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import Outcome, outcome
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import request_adapter

REMEMBERED_CALLS = 200  # by `LiveCheck`: enough to find a turn's parent among many conversations at once
# A numbered one, such as call_REDACTED_2, still tells ids apart.
_PLACEHOLDER_ID = re.compile(r"(?:redacted|filtered|scrubbed|placeholder|xxx|\*\*\*)[]>*_]*$|^<\D*>$", re.IGNORECASE)


def evaluate_traffic(traffic: Traffic, notices: Sequence[Notice]) -> Iterator[tuple[Rule, Hit]]:
    """Yield the hits on each call, and then those on what the capture lacks."""
    yield from evaluate_calls(traffic)
    yield from registry.NOTICE_RULES.evaluate(notices)


def evaluate_calls(traffic: Traffic) -> Iterator[tuple[Rule, Hit]]:
    for call in traffic.calls:
        yield from evaluate_call(call, traffic)


def evaluate_call(call: Call, traffic: Traffic) -> Hits:
    """Return the hits on one call, less those that only follow from another."""
    if not is_api_call(call):
        return registry.OTHER_RULES.evaluate(call)
    subject = Subject(call, traffic)
    hits = _all_hits(subject)
    if not hits:
        return hits
    hits = suppress(hits, covered=_on_placeholder_ids(hits) if call.answered else None)
    if (turn := subject.turn) and _was_recovered(call, turn, traffic):
        return [(rule, _as_recovered(rule, hit, call, turn)) for rule, hit in hits]
    return hits


def findings_on(call: Call, traffic: Traffic) -> list[Finding]:
    """Return one call's findings, whose messages and evidence are its own."""
    return worst_first(gather(evaluate_call(call, traffic)))


def is_api_call(call: Call) -> bool:
    """Return whether it is a call to a model API, and not other traffic such as embeddings or a list of models."""
    return call.protocol is not None or call.operation != "other"


class LiveCheck:
    """Checks each call against the recent ones alone, so that memory stays flat. `check` sees the whole capture."""

    def __init__(self) -> None:
        self._start_from([])

    def _start_from(self, calls: list[Call]) -> None:
        clear_capture_caches()
        self._traffic = Traffic(calls)

    def findings_for(self, call: Call) -> list[Finding]:
        if len(self._traffic.calls) >= 2 * REMEMBERED_CALLS:
            self._start_from(self._traffic.calls[-REMEMBERED_CALLS:])
        self._traffic.add(call)
        return findings_on(call, self._traffic)


def _all_hits(subject: Subject) -> Hits:
    """Return the hits of each rule set whose stage the call reached."""
    call, turn = subject.call, subject.turn
    ended = outcome(call)
    hits = registry.CALL_RULES.evaluate(subject)
    if not call.answered or ended is Outcome.API_ERROR:
        hits += registry.FAILURE_RULES.evaluate(subject)
    if call.generates and call.request:
        hits += registry.REQUEST_RULES.evaluate(subject)
        # A failed attempt shares its turn with the fall-back, which may have been on another protocol.
        if turn and turn.chained and turn.parent and request_adapter(call).has(Feature.CHAINING):
            hits += registry.CHAINED_RULES.evaluate(subject, turn, turn.parent)
    # Of the polls for a background response, only the one that finished its turn brings a new answer.
    has_new_answer = call.generates or (call.operation == "retrieve" and (not turn or call is turn.final))
    if call.answered and ended is Outcome.COMPLETE and has_new_answer:
        hits += registry.ANSWER_RULES.evaluate(subject)
    if call.stream and call.answered:
        hits += registry.STREAM_RULES.evaluate(call, StreamIndex(call, call.stream))
    return hits


def _on_placeholder_ids(hits: Hits) -> dict[str, str]:
    """Return, for `suppress`, the hits that rest on an id that was replaced before the recording was published."""
    return {
        f"{rule.name}:{hit.cause}": "its id is a placeholder"
        for rule, hit in hits
        if any(map(_is_placeholder_id, hit.evidence))
    }


def _is_placeholder_id(evidence: Evidence) -> bool:
    return evidence.place != "header" and evidence.path.endswith("id") and bool(_PLACEHOLDER_ID.search(evidence.value))


def _was_recovered(call: Call, turn: Turn, traffic: Traffic) -> bool:
    """Return whether this call gave no whole answer, and a later call of its turn did."""
    if not (turn.succeeded and traffic.precedes(call, turn.final)) or turn.response.finish in (None, "pending"):
        return False
    return call.response.finish != "pending" and not (call.answered and outcome(call) is Outcome.COMPLETE)


def _as_recovered(rule: Rule, hit: Hit, call: Call, turn: Turn) -> Hit:
    """Return an error as a warning, since the app got its answer in the end."""
    if rule.severity_of(hit) != "error":
        return hit
    if turn.call.protocol and turn.call.protocol != call.protocol:
        how = Message("The app fell back to {}, which answered.", title_of(request_adapter(turn.call)))
    else:
        how = Message("A retry succeeded." if call in turn.attempts else "A later call fetched the answer.")
    return replace(hit, severity="warning", message=sentences(hit.message, how))
