"""Whether every tool call in a request's history has its one result, in the right place."""

from collections.abc import Iterator, Sequence

from tapdiff.analysis.check.api_errors import error_is, error_names, has_error, refused_over, with_refusal
from tapdiff.analysis.check.error_signatures import ErrorKind
from tapdiff.analysis.check.rules.registry import OPENAI_PROTOCOLS, REQUEST_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.canonical import calls_answered
from tapdiff.analysis.findings.evidence import in_answer, in_request, name_or_absent
from tapdiff.analysis.findings.finding import Evidence, Hit, Severity
from tapdiff.analysis.findings.formatting import listed, names, short_name
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import terms_of
from tapdiff.tap.model import Call, Item
from tapdiff.tap.protocols.base import Adapter, Feature
from tapdiff.tap.protocols.registry import adapters, request_adapter

# Calls that only the app can answer, beside those of functions. A server runs some of the others itself.
_APP_CALLS = ("custom", "custom_tool_call", "computer_call", "apply_patch_call")


def _id_key(call: Call) -> Name:
    """Return the field by which a tool result names its call."""
    return Name(request_adapter(call).paths.result_call_id)


def _result_id(call: Call, result: Item) -> Evidence:
    return in_request(call, f"{result.path}.{_id_key(call)}", name_or_absent(result.call_id))


def _is_result(item: Item) -> bool:
    """Return whether it is a result that names its call. Legacy function results have no id."""
    return item.kind == "tool_result" and item.role != "function" and item.wire_type != "tool_search_output"


def _has_own_turn(subject: Subject) -> bool:
    """Return whether the turn describes this request. After a fall-back, it describes the other protocol's."""
    return subject.turn is not None and subject.turn.call.protocol == subject.call.protocol


def _recent(subject: Subject) -> Sequence[Item]:
    """Return the part of the context in which calls and results are new."""
    turn = subject.turn
    if not turn or not _has_own_turn(subject):
        return subject.first_sent
    if turn.chained:
        return (*(turn.parent.output if turn.parent else ()), *turn.added, *turn.sent)
    return turn.sent[len(turn.sent) - len(subject.first_sent) :]


def _refused(call: Call, item: Item) -> bool:
    """Return whether the request failed over this item. A gateway's upstream may use any protocol's field names."""
    if not has_error(call):
        return False
    fields = [path for api in adapters() for path in (api.paths.history, api.paths.result_call_id)]
    return refused_over(call, item.call_id, item.path, *fields)


@REQUEST_RULES.rule(
    "error",
    "app",
    title="A tool result matches no tool call",
    fix="Send each result after the call that it answers, with the id or name that the call has.",
    fixes=dict.fromkeys(
        OPENAI_PROTOCOLS,
        "Answer a call with its call_id, and send the call itself before it, or link to the response that made it.",
    ),
    root_cause=True,
    explains=("tool-call-unanswered", "previous-response-id-stale"),
)
def tool_result_without_call(subject: Subject) -> Iterator[Hit]:
    """A tool result matches no call in the history.

    The usual causes are the item's `id` used in place of its `call_id`, a call that was not sent back or was trimmed
    from the history, and a stale `previous_response_id`. If the server holds history that the capture lacks, it is
    reported only when the server refuses the request. A result with no `call_id` at all is only a warning if the server
    accepts it.
    """
    results = [item for item in subject.first_sent if _is_result(item)]
    if not results:
        return
    call, turn = subject.call, subject.turn
    if request_adapter(call).has(Feature.OPTIONAL_CALL_IDS):
        yield from _result_of_no_name(subject)
        return
    known = {item.call_id for item in _recent(subject) if item.kind == "tool_call"}
    if all(item.call_id in known for item in results):
        return
    context = turn.context() if turn and _has_own_turn(subject) else subject.request.items
    known = {item.call_id for item in context if item.kind == "tool_call"}
    for result in results:
        if result.call_id in known:
            continue
        if not _saw_every_call(subject) and not (
            error_names(call, result.call_id) and error_is(call, ErrorKind.TOOL_CALL_MISSING)
        ):
            continue
        kind = Name(result.wire_type) if result.wire_type else terms_of(request_adapter(call)).tool_result
        hit = Hit(
            Message("{} is a {} {}.", WirePath(result.path), kind, _why_unmatched(subject, result, context)),
            (_result_id(call, result),),
            severity=None if result.call_id else "warning",
        )
        yield with_refusal(hit, call, _refused(call, result))
        return


def _result_of_no_name(subject: Subject) -> Iterator[Hit]:
    call, terms = subject.call, terms_of(request_adapter(subject.call))
    answered = calls_answered(subject.first_sent, by_name=True)
    if _saw_every_call(subject) and (result := next((one for one in answered if answered[one] is None), None)):
        message = Message(
            "{} is a {} whose name matches no unanswered {} before it.",
            WirePath(result.path),
            terms.tool_result,
            terms.tool_call,
        )
        hit = Hit(message, (in_request(call, result.path_of("name"), name_or_absent(result.name)),))
        yield with_refusal(hit, call, _refused(call, result))


def _saw_every_call(subject: Subject) -> bool:
    """Return whether the capture shows the whole history. It lacks the end of an answer that nobody polled for."""
    turn = subject.turn
    if not (turn and turn.past_known):
        return False
    return not (turn.chained and turn.parent and turn.parent.response.finish in (None, "pending"))


def _why_unmatched(subject: Subject, result: Item, context: Sequence[Item]) -> str:
    api, key, turn = request_adapter(subject.call), _id_key(subject.call), subject.turn
    if not result.call_id:
        return Message("with no {}", key)
    lead = Message("whose {} {} matches no {} in the history", key, short_name(result.call_id), terms_of(api).tool_call)
    if meant := next((item for item in context if item.kind == "tool_call" and item.id == result.call_id), None):
        return Message(
            "{}. That is the item id of the call to {}, whose call_id is {}",
            lead,
            Name(meant.name),
            short_name(meant.call_id),
        )
    if turn and turn.chained and turn.parent:
        later = (child for child in turn.parent.children if any(i.call_id == result.call_id for i in child.output))
        if creator := next(later, None):
            return Message(
                "{}. Call #{} returned that tool call, but {} is stale and names an older response",
                lead,
                creator.final.number,
                Name(turn.link),
            )
    if not any(item.kind == "tool_call" for item in context):
        could_chain = api.has(Feature.CHAINING) and not (turn and turn.chained)
        link = ", and previous_response_id is not set" if could_chain else ""
        return Message("{}. No tool call is replayed in the request" + link, lead)
    return lead


@REQUEST_RULES.rule(
    "error",
    "app",
    title="A tool call has no result",
    fix="Send one result for every tool call, even a failed or cancelled one, and send them all in one request.",
    root_cause=True,
    explains=("previous-response-id-stale",),
)
def tool_call_unanswered(subject: Subject) -> Iterator[Hit]:
    """The conversation goes on while a tool call has no result.

    Apps that were written for one tool call per turn often answer only the first of several parallel calls.
    """
    call, recent = subject.call, _recent(subject)
    api = request_adapter(call)
    terms, by_name = terms_of(api), api.has(Feature.OPTIONAL_CALL_IDS)
    waiting = _unanswered_by_name(recent) if by_name else _unanswered_by_id(subject, recent)
    if waiting and not any(item.kind == "reference" for item in recent):
        first, parent = waiting[0], subject.parent
        if parent and _is_stored_output(subject, first):
            evidence = in_answer(parent.final, first.path, Name(first.call_id))
        else:
            evidence = in_request(call, first.path, Name(first.call_id or first.name))
        tools = listed(dict.fromkeys(Name(item.name) if item.name else Message("a tool") for item in waiting))
        ids = names((item.call_id for item in waiting), most=3)
        which = Message("in {}", WirePath(first.path)) if by_name else Message("with {} {}", _id_key(call), ids)
        message = Message("No {} answers the call to {} {}.", terms.tool_result, tools, which)
        yield with_refusal(Hit(message, (evidence,), calls=(call,)), call, _refused(call, first))
    elif error_is(call, ErrorKind.TOOL_RESULT_MISSING):
        message = Message("The stored history has a {} that no {} answers.", terms.tool_call, terms.tool_result)
        yield with_refusal(Hit(message, ()), call, refused=True)


def _unanswered_by_name(recent: Sequence[Item]) -> list[Item]:
    answered = set(calls_answered(recent, by_name=True).values())
    return [item for item in recent if item.kind == "tool_call" and item not in answered]


def _unanswered_by_id(subject: Subject, recent: Sequence[Item]) -> list[Item]:
    calls = [item for item in recent if item.call_id and (item.is_function_call or item.wire_type in _APP_CALLS)]
    answered = {item.call_id for item in recent if item.kind == "tool_result"} if calls else ()
    return [item for item in calls if item.call_id not in answered and _awaits_result(subject, item)]


def _is_stored_output(subject: Subject, item: Item) -> bool:
    """Return whether an item of the context comes from the previous answer, and not from this request."""
    return item.path.startswith(f"{request_adapter(subject.call).paths.answers}[")


def _awaits_result(subject: Subject, item: Item) -> bool:
    """Return whether a result is due. An async call may wait, and one in an unfinished answer may not be stored."""
    unfinished = _is_stored_output(subject, item) and subject.parent and subject.parent.response.finish != "tool_calls"
    return not item.is_async and not (unfinished and subject.call.answered)


@REQUEST_RULES.rule(
    "error",
    "app",
    title="A tool result is in the wrong place",
    fix="Put the results directly after their calls, with nothing between them.",
    fixes={"responses": "Put each result after its call."},
    root_cause=True,
)
def tool_result_out_of_order(subject: Subject) -> Iterator[Hit]:
    """A tool result comes before its call, or another message stands between the two.

    Only Responses allows a message in between, so there it is reported only when the server refuses it.
    """
    call, items = subject.call, subject.first_sent
    call_positions: dict[str | None, int] = {}
    for position, item in enumerate(items):
        if item.kind == "tool_call":
            call_positions.setdefault(item.call_id, position)
    if not call_positions:
        return
    api, last_message = request_adapter(call), -1
    for position, item in enumerate(items):
        if item.kind == "message" and not (position and _shares_message(item, items[position - 1], api)):
            last_message = position
        elif item.kind == "tool_call":
            call_positions[item.call_id] = position  # some servers use the same ids on every turn
        elif _is_result(item) and item.call_id and (called_at := call_positions.get(item.call_id)) is not None:
            if called_at > position:
                fault = Message("comes before its {} in {}", terms_of(api).tool_call, WirePath(items[called_at].path))
                yield _misplaced(call, item, fault, "error")
                return
            if called_at < last_message and (
                api.has(Feature.ADJACENT_RESULTS) or error_names(call, item.call_id, "tool_use", "tool_calls")
            ):
                fault = Message(
                    "is separated from its call in {} by {}",
                    WirePath(items[called_at].path),
                    WirePath(items[last_message].path),
                )
                yield _misplaced(call, item, fault, "warning")
                return


def _shares_message(text: Item, before: Item, api: Adapter) -> bool:
    """Return whether a text follows a call in one wire message, or a result where results need not come first."""
    may_precede = before.kind == "tool_call" or (before.kind == "tool_result" and api.has(Feature.OPTIONAL_CALL_IDS))
    return may_precede and text.message_path == before.message_path


def _misplaced(call: Call, result: Item, fault: Message, severity: Severity) -> Hit:
    kind = terms_of(request_adapter(call)).tool_result
    message = Message("The history is out of order: the {} in {} {}.", kind, WirePath(result.path), fault)
    return with_refusal(Hit(message, (_result_id(call, result),), severity=severity), call, _refused(call, result))


@REQUEST_RULES.rule(
    "warning", "app", title="A tool call has two results", fix="Send each call and each result once.", root_cause=True
)
def tool_result_repeated(subject: Subject) -> Iterator[Hit]:
    """One tool call has two results.

    The app ran the tool twice, or appended its history twice.
    """
    call = subject.call
    answered: dict[str, Item] = {}
    for item in subject.first_sent:
        if item.kind == "tool_call":
            answered.pop(item.call_id or "", None)
        elif _is_result(item) and item.call_id and (first := answered.setdefault(item.call_id, item)) is not item:
            kind = terms_of(request_adapter(call)).tool_result
            message = Message(
                "{} is a duplicate {}: {} has the same {}.",
                WirePath(item.path),
                kind,
                WirePath(first.path),
                _id_key(call),
            )
            yield with_refusal(Hit(message, (_result_id(call, item),)), call, _refused(call, item))
            return
