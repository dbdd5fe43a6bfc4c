"""Whether every tool call in a request's history has its one result, in the right place."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tapdiff.analysis.check.api_errors import (
    REJECTION,
    consequence,
    failed,
    grave_if,
    names,
    refused_over,
    says,
    shown_if,
)
from tapdiff.analysis.check.rules.registry import REQUEST_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import in_answer, in_request
from tapdiff.analysis.findings.finding import ABSENT, Hit
from tapdiff.analysis.findings.formatting import listed
from tapdiff.tap.model import Call, Item, Request

# Calls that only the app can answer. A server runs some of the others itself.
_APP_CALLS = ("function", "custom", "function_call", "custom_tool_call", "computer_call", "apply_patch_call")


class _Words(NamedTuple):
    call: str
    result: str
    key: str


def _words(call: Call) -> _Words:
    if call.protocol == "chat":
        return _Words("entry of tool_calls", "message with role tool", "tool_call_id")
    return _Words("function_call", "function_call_output", "call_id")


def _is_result(item: Item) -> bool:
    """Legacy function results have no id to join them by."""
    return item.kind == "tool_result" and item.role != "function" and item.wire_type != "tool_search_output"


def _own_turn(subject: Subject) -> bool:
    return subject.turn is not None and subject.turn.call.protocol == subject.call.protocol


def _recent(subject: Subject) -> Sequence[Item]:
    """The part of the context in which calls and results are new."""
    turn = subject.turn
    if not turn or not _own_turn(subject):
        return subject.first_sent
    if turn.chained:
        return (*(turn.parent.output if turn.parent else ()), *turn.added, *turn.sent)
    return turn.sent[len(turn.sent) - len(subject.first_sent) :]


def _refused(call: Call, item: Item) -> bool:
    return names(call, item.call_id) or refused_over(call, item.path, "input", "messages", "call_id", "tool_call_id")


@REQUEST_RULES.rule(
    "error",
    "app",
    fix="Answer a call with its call_id, and send the call itself before it, or link to the response that made it.",
    explains=(*REJECTION, "tool-call-unanswered", "stored-object-gone", "previous-response-id-stale"),
)
def tool_result_without_call(subject: Subject, request: Request) -> Iterator[Hit]:
    """A tool result matches no call in the history.

    The usual causes are the item's `id` used in place of its `call_id`, a call that was not replayed or was trimmed
    away, and a stale `previous_response_id`. Where the server holds history that the capture lacks, only its refusal
    counts. A result with no `call_id` at all is a warning where the server takes it.
    """
    results = [item for item in subject.first_sent if _is_result(item)]
    if not results:
        return
    call, turn = subject.call, subject.turn
    known = {item.call_id for item in _recent(subject) if item.kind == "tool_call"}
    if all(item.call_id in known for item in results):
        return
    context = turn.context() if turn and _own_turn(subject) else request.items
    known = {item.call_id for item in context if item.kind == "tool_call"}
    for result in results:
        if result.call_id in known:
            continue
        if not _saw_every_call(subject) and not (names(call, result.call_id) and says(call, "no tool call")):
            continue
        words, refused = _words(call), _refused(call, result)
        yield Hit(
            f"{result.path} is a {result.wire_type or words.result} {_why_unmatched(subject, result, context)}."
            + consequence(call, refused),
            (in_request(call, f"{result.path}.{words.key}", result.call_id or ABSENT), *shown_if(call, refused)),
            severity=grave_if(refused or bool(result.call_id)),
        )
        return


def _saw_every_call(subject: Subject) -> bool:
    """The server keeps all of an answer that the capture has only the start of, as when nobody polled for it."""
    turn = subject.turn
    if not (turn and turn.past_known):
        return False
    return not (turn.chained and turn.parent and turn.parent.response.finish in (None, "pending"))


def _why_unmatched(subject: Subject, result: Item, context: Sequence[Item]) -> str:
    words, turn = _words(subject.call), subject.turn
    if not result.call_id:
        return f"with no {words.key}"
    lead = f"whose {words.key} {result.call_id[:80]} matches no {words.call} in the history"
    if meant := next((item for item in context if item.kind == "tool_call" and item.id == result.call_id), None):
        return f"{lead}. It is the item id of the call to {meant.name}, whose call_id is {meant.call_id}"
    if turn and turn.chained and turn.parent:
        later = (child for child in turn.parent.children if any(i.call_id == result.call_id for i in child.output))
        if maker := next(later, None):
            return f"{lead}. Call #{maker.call.number} made it, but {turn.link} is stale and names an older response"
    if not any(item.kind == "tool_call" for item in context):
        link = "" if subject.call.protocol == "chat" or (turn and turn.chained) else " or previous_response_id set"
        return f"{lead}. No call is replayed{link}"
    return lead


@REQUEST_RULES.rule(
    "error",
    "app",
    fix="Send one result for every call, also for a failed or cancelled one, and all of them in one request.",
    explains=(*REJECTION, "previous-response-id-stale", "stored-object-gone"),
)
def tool_call_unanswered(subject: Subject, request: Request) -> Iterator[Hit]:
    """The conversation goes on while a tool call has no result.

    Apps that were written for one call a turn answer only the first of several parallel calls.
    """
    call, recent = subject.call, _recent(subject)
    calls = [item for item in recent if item.kind == "tool_call" and item.wire_type in _APP_CALLS and item.call_id]
    answered = {item.call_id for item in recent if item.kind == "tool_result"} if calls else ()
    waiting = [item for item in calls if item.call_id not in answered and _awaits_result(subject, item)]
    words = _words(call)
    if waiting and not any(item.kind == "reference" for item in recent):
        first, parent = waiting[0], subject.parent
        refused = _refused(call, first)
        made = (
            in_answer(parent.final, first.path, first.call_id) if parent and first.path.startswith("output") else None
        )
        yield Hit(
            f"No {words.result} answers the call to {listed(dict.fromkeys(i.name or 'a tool' for i in waiting))} with "
            f"{words.key} {listed((str(item.call_id)[:80] for item in waiting), most=3)}." + consequence(call, refused),
            (made or in_request(call, first.path, first.call_id), *shown_if(call, refused)),
            calls=(call,),
        )
    elif failed(call) and says(call, "no tool output found"):
        message = f"The stored history has a {words.call} that no {words.result} answers."
        yield Hit(message + consequence(call, True), shown_if(call, True))


def _awaits_result(subject: Subject, item: Item) -> bool:
    """An async call may be answered later, and one in an answer that never finished may not have been stored."""
    unfinished = item.path.startswith("output") and subject.parent and subject.parent.response.finish != "tool_calls"
    return '"async":true' not in (item.extra or "") and not (unfinished and subject.call.answered)


@REQUEST_RULES.rule(
    "error", "app", fix="Put each result after its call. On Chat, put nothing between them.", explains=REJECTION
)
def tool_result_out_of_order(subject: Subject, request: Request) -> Iterator[Hit]:
    """A tool result comes before its call, or another message stands between the two.

    Chat allows nothing in between. Responses does, so there it is reported only when the server refuses it.
    """
    call, items = subject.call, subject.first_sent
    places: dict[str | None, int] = {}
    for place, item in enumerate(items):
        if item.kind == "tool_call":
            places.setdefault(item.call_id, place)
    last_message = -1
    for place, item in enumerate(items if places else ()):
        if item.kind == "message":
            last_message = place
        elif item.kind == "tool_call":
            places[item.call_id] = place  # some servers use the same ids on every turn
        elif (
            _is_result(item) and item.call_id and (made := places.get(item.call_id)) is not None and made < last_message
        ):
            if call.protocol == "chat" or names(call, item.call_id, "tool_use", "tool_calls"):
                yield _misplaced(
                    call, item, f"is parted from its call in {items[made].path} by {items[last_message].path}"
                )
                return
        elif _is_result(item) and item.call_id and places.get(item.call_id, 0) > place:
            yield _misplaced(call, item, f"comes before its {_words(call).call} in {items[places[item.call_id]].path}")
            return


def _misplaced(call: Call, result: Item, fault: str) -> Hit:
    words, refused = _words(call), _refused(call, result)
    return Hit(
        f"The history is out of order: the {words.result} in {result.path} {fault}." + consequence(call, refused),
        (in_request(call, f"{result.path}.{words.key}", result.call_id), *shown_if(call, refused)),
        severity=grave_if(refused or "before" in fault),
    )


@REQUEST_RULES.rule("warning", "app", fix="Send each call and each result once.", explains=REJECTION)
def tool_result_repeated(subject: Subject, request: Request) -> Iterator[Hit]:
    """One tool call has two results.

    The app ran the tool twice, or appended its history twice.
    """
    call = subject.call
    answered: dict[str, Item] = {}
    for item in subject.first_sent:
        if item.kind == "tool_call":
            answered.pop(item.call_id or "", None)
        elif _is_result(item) and item.call_id and (first := answered.setdefault(item.call_id, item)) is not item:
            words, refused = _words(call), _refused(call, item)
            yield Hit(
                f"{item.path} is a duplicate {words.result}: {first.path} has the same {words.key}."
                + consequence(call, refused),
                (in_request(call, f"{item.path}.{words.key}", item.call_id), *shown_if(call, refused)),
                severity=grave_if(refused),
            )
            return
