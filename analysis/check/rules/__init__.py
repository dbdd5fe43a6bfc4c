"""Judging one capture. Importing a family's module registers its rules."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tapdiff.analysis.check.rules import (  # noqa: F401
    chat_streams,
    failures,
    ids,
    not_found,
    recording,
    registry,
    replayed_items,
    results,
    routing,
    settings_applied,
    state,
    stream_delivery,
    stream_fields,
    stream_order,
    text,
    tool_calls,
    tool_results,
    usage,
    wrong_protocol,
)
from tapdiff.analysis.check.stream_index import StreamIndex
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Hit, Rule
from tapdiff.analysis.findings.ruleset import Hits, rank, unexplained
from tapdiff.tap.exchange import Notice
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.fieldmap import TITLES

RULES = sorted((rule for book in registry.RULE_SETS for rule in book.rules), key=lambda rule: rule.family)


def evaluate_call(call: Call, traffic: Traffic) -> Hits:
    if call.protocol is None and call.operation == "other":
        return registry.OTHER_RULES.evaluate(call)
    subject = Subject(call, traffic)
    hits = _all_hits(subject)
    if hits and call.answered:
        hits = [(rule, hit) for rule, hit in hits if not any(map(ids.is_scrubbed_id, hit.evidence))]
    if len(hits) > 1:
        hits = unexplained(hits)
    turn = subject.turn
    if hits and turn and turn.succeeded and traffic.precedes(call, turn.final) and _fell_short(call):
        return [(rule, _recovered(rule, hit, call, turn)) for rule, hit in hits]
    return hits


def evaluate_traffic(traffic: Traffic, notices: Sequence[Notice]) -> Iterator[tuple[Rule, Hit]]:
    for call in traffic.calls:
        yield from evaluate_call(call, traffic)
    yield from registry.NOTICE_RULES.evaluate(notices)


def _all_hits(subject: Subject) -> Hits:
    call, turn = subject.call, subject.turn
    hits = registry.CALL_RULES.evaluate(subject)
    if not call.answered or call.response.error or call.response.finish == "failed":
        hits += registry.FAILURE_RULES.evaluate(subject)
    if call.generates and call.request:
        hits += registry.REQUEST_RULES.evaluate(subject, call.request)
    if _came_to_its_end(call) and (
        call.generates or (call.operation == "retrieve" and (not turn or call is turn.final))
    ):
        hits += registry.ANSWER_RULES.evaluate(subject)
    if call.stream and call.answered:
        hits += registry.STREAM_RULES.evaluate(call, call.stream)
        if call.response.shape == "chat":
            hits += registry.CHUNK_RULES.evaluate(call, call.stream)
        else:
            hits += registry.EVENT_RULES.evaluate(call, StreamIndex(call, call.stream))
    return hits


def _came_to_its_end(call: Call) -> bool:
    finish, stream = call.response.finish, call.stream
    if not call.answered or finish in ("failed", "cancelled", "pending"):
        return False
    return finish is not None or stream is None or (call.response.shape == "chat" and stream.steps[-1].type == "[DONE]")


def _fell_short(call: Call) -> bool:
    return call.response.finish != "pending" and not _came_to_its_end(call)


def _recovered(rule: Rule, hit: Hit, call: Call, turn: Turn) -> Hit:
    """The app got its answer in the end, so what made an earlier try fail is no error."""
    if rank(rule, hit) > 0 or turn.response.finish in (None, "pending"):
        return hit
    if turn.call.protocol and turn.call.protocol != call.protocol:
        how = f"The app fell back to {TITLES[turn.call.protocol]}, which answered."
    else:
        how = "A retry succeeded." if call in turn.attempts else "A later call fetched the answer."
    return replace(hit, severity="warning", message=f"{hit.message} {how}")
