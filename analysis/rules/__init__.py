"""Judging one capture. Importing a family's module registers its rules."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from analysis.findings import Hit, Rule
from analysis.rulebook import Hits, rank, unexplained
from analysis.rules import (  # noqa: F401
    books,
    chat_streams,
    failures,
    habits,
    ids,
    not_found,
    recording,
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
)
from analysis.rules.outline import Outline
from analysis.rules.subject import Subject
from analysis.traffic import Traffic
from analysis.turn import Turn
from tap.exchange import Notice
from tap.model import Call
from tap.protocols.fieldmap import TITLES

RULES = sorted((rule for book in books.BOOKS for rule in book.rules), key=lambda rule: rule.family)


def judge_call(call: Call, traffic: Traffic) -> Hits:
    if call.protocol is None and call.operation == "other":
        return books.OTHER_RULES.judge(call)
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


def judge_traffic(traffic: Traffic, notices: Sequence[Notice]) -> Iterator[tuple[Rule, Hit]]:
    for call in traffic.calls:
        yield from judge_call(call, traffic)
    yield from books.NOTICE_RULES.judge(notices)


def _all_hits(subject: Subject) -> Hits:
    call, turn = subject.call, subject.turn
    hits = books.CALL_RULES.judge(subject)
    if not call.answered or call.answer.error or call.answer.finish == "failed":
        hits += books.FAILURE_RULES.judge(subject)
    if call.generates and call.request:
        hits += books.REQUEST_RULES.judge(subject, call.request)
    if _came_to_its_end(call) and (
        call.generates or (call.operation == "retrieve" and (not turn or call is turn.final))
    ):
        hits += books.ANSWER_RULES.judge(subject)
    if call.stream and call.answered:
        hits += books.STREAM_RULES.judge(call, call.stream)
        if call.answer.shape == "chat":
            hits += books.CHUNK_RULES.judge(call, call.stream)
        else:
            hits += books.EVENT_RULES.judge(call, Outline(call, call.stream))
    return hits


def _came_to_its_end(call: Call) -> bool:
    finish, stream = call.answer.finish, call.stream
    if not call.answered or finish in ("failed", "cancelled", "pending"):
        return False
    return finish is not None or stream is None or (call.answer.shape == "chat" and stream.steps[-1].type == "[DONE]")


def _fell_short(call: Call) -> bool:
    return call.answer.finish != "pending" and not _came_to_its_end(call)


def _recovered(rule: Rule, hit: Hit, call: Call, turn: Turn) -> Hit:
    """The app got its answer in the end, so what made an earlier try fail is no error."""
    if rank(rule, hit) > 0 or turn.answer.finish in (None, "pending"):
        return hit
    if turn.call.protocol and turn.call.protocol != call.protocol:
        how = f"The app fell back to {TITLES[turn.call.protocol]}, which answered."
    else:
        how = "A retry succeeded." if call in turn.attempts else "A later call fetched the answer."
    return replace(hit, severity="warning", message=f"{hit.message} {how}")
