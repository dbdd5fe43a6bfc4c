"""Whether a response has the fields and items that clients need, both now and when they send it back."""

from collections.abc import Iterator

from tapdiff.analysis.check.rules.answer_endings import has_content
from tapdiff.analysis.check.rules.registry import ANSWER_RULES, CALL_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.canonical import canonical, dialogue
from tapdiff.analysis.findings.evidence import at_url, in_answer
from tapdiff.analysis.findings.finding import ABSENT, Hit
from tapdiff.analysis.findings.formatting import listed, names, quoted, sentences
from tapdiff.analysis.findings.message import Message, Name, WirePath, declared
from tapdiff.tap.model import NORMAL_FINISHES
from tapdiff.tap.outcome import identifier
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import response_adapter

_VITAL_FIELDS = ("arguments", "input", "content", "text", "output", "message")
_VITAL_TYPES = ('"output_text"', '"function_call"')


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="The response lacks a required field",
    fix="Send these fields, with the types that the protocol's schema gives them.",
    explains=("output-unfit-to-replay",),
)
def answer_field_missing(subject: Subject) -> Iterator[Hit]:
    """The response lacks a field that clients rely on, or the field has the wrong type.

    Clients that validate, such as those in Go, Rust and Java, refuse the whole response. It is an error for the fields
    that hold the text or a call's `arguments`, because any client fails on those. The SDKs also leave a part out of
    `output_text` unless its type is `output_text`.
    """
    answer = subject.response
    faults = [fault for fault in answer.schema_violations if not (fault[0] == "output" and answer.rebuilt)]
    if faults:
        vital = [fault for fault in faults if _is_vital(*fault)]
        path, kind = (vital or faults)[0]
        others = listed(dict.fromkeys(WirePath(other) for other, _ in faults if other != path), most=4)
        yield Hit(
            sentences(
                Message("{} is missing from the response, or is not {}.", WirePath(path), declared(kind)),
                Message("The same goes for {}.", others) if others else "",
            ),
            (in_answer(subject.call, path, ABSENT),),
            cause=path.rpartition(".")[2],
            severity="error" if vital else None,
        )


def _is_vital(path: str, wanted: str) -> bool:
    if path.endswith("message.content"):  # some providers give Chat a list of parts, which their own clients read
        return False
    return path.endswith(_VITAL_FIELDS) or wanted.startswith(_VITAL_TYPES)


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="The output cannot be sent back as history",
    fix="Put reasoning before the item that it led to, and leave out a message that has no text.",
    protocols=("responses",),
)
def output_unfit_to_replay(subject: Subject) -> Iterator[Hit]:
    """A completed response ends in a reasoning item, or has an empty message beside its function calls.

    Gateways that translate from Chat produce both. When the app sends such output back as history, OpenAI and other
    providers refuse it. An empty message with a `phase` is not reported, because OpenAI sends those itself.
    """
    answer = subject.response
    if (
        answer.finish not in NORMAL_FINISHES
        or not response_adapter(subject.call).has(Feature.ITEM_IDS)
        or not has_content(answer)
    ):
        return
    last = answer.items[-1]
    if last.kind == "reasoning" and all(item.kind != "reasoning" for item in answer.items[:-1]):
        message = Message(
            "The output is out of order: the reasoning in {} comes after the item that it led to.", WirePath(last.path)
        )
        yield Hit(message, (in_answer(subject.call, f"{last.path}.type", Name(last.wire_type)),), cause="order")
    for item in answer.items if answer.finish == "tool_calls" else ():
        blank = all(part.kind == "text" and not part.text for part in item.parts)
        if item.kind == "message" and blank and item.phase is None:
            message = Message("{} is an empty message beside a function_call.", WirePath(item.path))
            yield Hit(message, (in_answer(subject.call, f"{item.path}.content", Message("(empty)")),), cause="empty")
            return


@CALL_RULES.rule(
    "error",
    "server",
    title="A compact call returned no compaction item",
    fix="Forward /responses/compact to a server that supports it, or return 404.",
    protocols=("responses",),
)
def compaction_missing(subject: Subject) -> Iterator[Hit]:
    """A call to `/responses/compact`, or with a `compaction_trigger`, succeeds with no `compaction` item as output.

    The app replaces its history with that output. If the output has other items, they may be a summary, so it is only a
    warning.
    """
    call, items = subject.call, subject.response.items
    if call.operation == "compact" and call.answered and not any("compact" in (i.wire_type or "") for i in items):
        kinds = names(dict.fromkeys(identifier(item.wire_type) or item.kind for item in items))
        found = "has only {}" if items else "is empty"
        yield Hit(
            Message("The output of a compact call has no compaction item: it " + found + ".", kinds),
            (in_answer(call, "output", kinds or Message("[]")),),
            severity="warning" if items else None,
        )


@CALL_RULES.rule(
    "warning",
    "server",
    title="A retrieved response differs from the original",
    fix="Have the server store each response exactly as it returned it, under the id that the app received.",
    protocols=("responses",),
)
def stored_response_differs(subject: Subject) -> Iterator[Hit]:
    """A retrieved response has a different id from the one requested, or different output from when it was created.

    Later turns build on the stored copy, and an app that polls cannot confirm that the response is its own.
    """
    call, answer, turn = subject.call, subject.response, subject.turn
    if call.operation != "retrieve" or not (turn and call.answered) or call.stream or answer.protocol != call.protocol:
        return
    if answer.id and answer.id != call.resource_id:
        message = Message("The retrieved response has a different id from the one in the URL.")
        yield Hit(message, (at_url(call), in_answer(call, "id", Name(answer.id))), cause="id")
    elif turn.response.finish in NORMAL_FINISHES and subject.traffic.precedes(turn.final, call):
        created, stored = ([canonical(item) for item in dialogue(one.items)] for one in (turn.response, answer))
        if created != stored:
            difference = "differs from" if stored else "is empty, unlike"
            yield Hit(
                Message(
                    "The output of the retrieved response " + difference + " the output that call #{} returned.",
                    turn.final.number,
                ),
                tuple(in_answer(c, "output", quoted(c.response.output_text)) for c in (turn.final, call)),
            )
