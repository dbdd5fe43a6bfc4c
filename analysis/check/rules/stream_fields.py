"""What each Responses or Messages event carries: its type, its required fields and its ids."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from tapdiff.analysis.check.grammar_walker import StreamedElement
from tapdiff.analysis.check.rules.registry import STREAM_RULES
from tapdiff.analysis.check.rules.sdk_claims import crash_claim
from tapdiff.analysis.check.rules.stream_order import id_change
from tapdiff.analysis.check.stream_index import StreamIndex
from tapdiff.analysis.findings.evidence import in_answer, in_event, name_or_absent
from tapdiff.analysis.findings.finding import ABSENT, Hit, Severity
from tapdiff.analysis.findings.formatting import counted, listed, names, sentences, short_name
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call, Step
from tapdiff.tap.protocols.anthropic.grammar import GRAMMAR as MESSAGES_GRAMMAR
from tapdiff.tap.protocols.responses.events import EVENTS, UNPLACED
from tapdiff.tap.protocols.routes import address

_TYPED_EVENTS = ("responses", "anthropic")
_rule = partial(STREAM_RULES.rule, protocols=("responses",))

# Open Responses' names for response.reasoning_text.*. The reader understands them, but OpenAI's SDKs do not.
_OPEN_RESPONSES_EVENTS = {"response.reasoning.delta", "response.reasoning.done"}
_KNOWN_EVENTS = {*EVENTS, *UNPLACED, "untyped"} - _OPEN_RESPONSES_EVENTS
_NUMBERED_SINCE = datetime(2025, 7, 1, tzinfo=UTC).timestamp()  # OpenAI added sequence_number in the month before
# Fields whose absence loses nothing, unless a stream helper crashes on it.
_MINOR_FIELDS = {
    "item_id",
    "summary_index",
    "item.id",
    "item.arguments",
    "response.model",
    "response.created_at",
    "response.output",
    "message.id",
    "message.model",
    "message.role",
}
# The fields without which the Python SDK's helper raises, by the event that lacks them.
_PYTHON_NEEDS = {
    "response.created": {"type", "response"},
    "response.completed": {"type", "response"},
    "response.content_part.added": {"part"},
    "response.output_text.delta": {"content_index", "delta"},
    "response.output_text.done": {"content_index"},
    "response.function_call_arguments.delta": {"delta"},
}
# What that helper appends each type of delta to.
_PYTHON_APPENDS_TO = {
    "response.output_text.delta": {"item.content", "part.text"},
    "response.function_call_arguments.delta": {"item.arguments"},
}
# The Node SDK's helper checks these in every event that should have them.
_NODE_NEEDS = {"item_id", "item.id", "content_index", "summary_index", "part"}


def on_codex_backend(call: Call) -> bool:
    return "/codex/" in address(call.url).path or header(call.request_headers, "chatgpt-account-id") is not None


@STREAM_RULES.rule(
    "error",
    "server",
    protocols=_TYPED_EVENTS,
    title="Events lack a required field",
    fix="Send every field that the event's type requires. Until then, read the raw events without a stream helper.",
    explains=("sequence-number-missing", "answer-field-missing"),
)
def event_field_missing(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """Events lack fields that their type requires, such as `output_index`, `content_index` or `item_id`.

    Clients use those fields to place each delta. It is only a warning if both official stream helpers can do without
    the field, as with the response's `model`.
    """
    lacking = [step for step in index.steps if step.lacks]
    if not lacking:
        return
    first_without = {name: step for step in reversed(lacking) for name in step.lacks}
    fields = sorted(first_without, key=lambda name: (first_without[name].position, name))
    claim = crash_claim(call, python=_crashes_python(index), node=not _NODE_NEEDS.isdisjoint(fields))
    types = dict.fromkeys(
        Message("a frame with no type") if step.type == "untyped" else Name(step.type) for step in lacking
    )
    numbers = [step.sequence for step in index.steps if step.type in EVENTS or step.sequence is not None]
    unnumbered = Message("They have no sequence_number either.") if set(numbers) == {None} else ""
    events = counted(sum(step.count for step in lacking), "event")
    message = Message(
        "Required fields are missing or empty in {}: {}. Event types: {}.",
        events,
        listed(map(WirePath, fields)),
        listed(types, most=4),
    )
    yield Hit(
        sentences(message, unnumbered, claim),
        tuple(in_event(call, first_without[name], name, ABSENT) for name in fields[:4]),
        cause=min(fields),
        severity="warning" if not claim and _MINOR_FIELDS.issuperset(fields) else None,
    )


def _crashes_python(index: StreamIndex) -> bool:
    if any(_PYTHON_NEEDS.get(step.type, set()).intersection(step.lacks) for step in index.steps):
        return True
    for item in index.items:
        lacks = {name for step in item.steps if step is not item.closed for name in step.lacks}
        for step in item.steps:
            if step.type in _PYTHON_APPENDS_TO and item.opened:
                unplaced = (step.output_index is None) != (item.opened.output_index is None)
                if unplaced or lacks & _PYTHON_APPENDS_TO[step.type]:
                    return True
    return False


@_rule("warning", "server", title="Events have no sequence number", fix="Number every event, from 0.")
def sequence_number_missing(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """Events have no `sequence_number`.

    OpenAI's events had none before June 2025, and the official SDKs accept that. Strictly typed clients do not, and
    without the numbers nobody can notice a lost event. If no event has one, it is only a note, unless the call is known
    to be more recent than that.
    """
    if unnumbered := [step for step in index.steps if step.sequence is None and step.type in EVENTS]:
        some_numbered = any(step.sequence is not None for step in index.steps)
        which = names(dict.fromkeys(step.type for step in unnumbered), most=4)
        yield Hit(
            Message("sequence_number is missing from {}.", which if some_numbered else Message("every event")),
            (in_event(call, unnumbered[0], "sequence_number", ABSENT),),
            severity=None if some_numbered or (call.started_at or 0) > _NUMBERED_SINCE else "note",
        )


@_rule(
    "error",
    "server",
    title="An id changes within one stream",
    fix="Create each id once, and use it in every event and in the final response.",
    explains=("final-output-differs",),
)
def stream_id_changed(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """The response's id, an item's id, a `call_id` or a tool's name changes within one stream.

    Clients join events by these ids, and send them back as `previous_response_id` and `call_id`. It is only a warning
    if a message's id differs in the final output alone.
    """
    if steps := id_change(index.steps):
        message = Message("The response id changes between {} and {}.", Name(steps[0].type), Name(steps[1].type))
        yield Hit(
            sentences(message, crash_claim(call, python=True, node=True)),
            tuple(in_event(call, step, "response.id", Name(step.response_id)) for step in steps),
            cause="response",
        )
    elif hit := next(filter(None, [_item_id_change(call, item) for item in index.items]), None):
        yield hit
    elif index.end and not call.response.rebuilt and len(call.response.items) == len(index.items):
        yield from _final_id_change(call, index, index.end)


def _item_id_change(call: Call, item: StreamedElement) -> Hit | None:
    head = item.head
    for step in item.steps:
        if step.call_id and head.call_id and step.call_id != head.call_id:
            before, after = (in_event(call, one, "item.call_id", Name(one.call_id)) for one in (head, step))
        elif step.name and head.name and step.name != head.name:
            return Hit(
                Message(
                    "One tool call has two names: {} in {}, and {} in {}.",
                    short_name(head.name),
                    Name(head.type),
                    short_name(step.name),
                    Name(step.type),
                ),
                tuple(in_event(call, one, "item.name", Name(one.name)) for one in (head, step)),
                cause="name",
            )
        elif _has_other_id(item, step):
            before, after = (in_event(call, one, _id_path(one), name_or_absent(one.item_id)) for one in (head, step))
        else:
            continue
        message = Message(
            "One item has two ids: {} in {} differs from {} in {}.",
            WirePath(before.path),
            Name(head.type),
            WirePath(after.path),
            Name(step.type),
        )
        return Hit(
            sentences(message, crash_claim(call, python=_ends_differ(item), node=True)), (before, after), cause="item"
        )
    return None


def _has_other_id(item: StreamedElement, step: Step) -> bool:
    """An id that the event's type requires is left to `event-field-missing`. A function call's is optional."""
    if step.item_id == item.head.item_id:
        return False
    if not item.head.item_id:
        return bool(item.opened and not item.opened.lacks and step.item_id and step is not item.closed)
    return bool(step.item_id or (step is item.closed and not step.lacks))


def _ends_differ(item: StreamedElement) -> bool:
    """The Python helper compares only an item's first and last events, and lets the last add an id."""
    opened, closed = item.opened, item.closed
    if not (opened and closed and opened.output_index == closed.output_index):
        return False
    return opened.call_id != closed.call_id or opened.item_id not in (None, closed.item_id)


def _id_path(step: Step) -> str:
    return "item.id" if "item" in EVENTS[step.type].required else "item_id"


def _final_id_change(call: Call, index: StreamIndex, end: Step) -> Iterator[Hit]:
    items = call.response.items
    final_ids = {item.id for item in items} | {item.call_id for item in items}
    for streamed, item in zip(index.items, items, strict=True):
        step = streamed.closed or streamed.head
        for name, before, after in (("call_id", step.call_id, item.call_id), ("id", step.item_id, item.id)):
            if before and before not in final_ids and step.item_type == item.wire_type:
                yield Hit(
                    Message(
                        "The {} item has one {} in {}, and another in {}.",
                        Name(item.wire_type),
                        Name(name),
                        Name(step.type),
                        Name(end.type),
                    ),
                    (
                        in_event(call, step, f"item.{name}", Name(before)),
                        in_answer(call, f"{item.path}.{name}", name_or_absent(after)),
                    ),
                    cause="final",
                    severity=None if item.kind == "tool_call" else "warning",
                )
                return


@STREAM_RULES.rule(
    "warning",
    "server",
    title="An event's name does not match its type",
    fix="Give each frame an event: line that equals the type in its data.",
    protocols=_TYPED_EVENTS,
)
def event_name_wrong(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """A frame's `event:` line is not the `type` in its data.

    OpenAI's SDKs read `type`, but clients that listen by event name miss the event. Several gateways send no `event:`
    lines at all. On Messages that is an error, because Anthropic's SDKs skip such frames. In a pasted stream, which may
    have lost the lines, it is only a note.
    """
    is_messages = call.response.protocol == "anthropic"
    known = MESSAGES_GRAMMAR.events if is_messages else EVENTS
    misnamed = [step for step in index.steps if step.event_name is not None and step.type in known]
    if not call.url:  # pasting may leave spaces at the ends of lines
        misnamed = [step for step in misnamed if (step.event_name or "").strip() != step.type]
    if not misnamed or call.socket:
        return
    if step := next((step for step in misnamed if step.event_name), None):
        message = Message("The event: line says {}, but the data's type is {}.", Name(step.event_name), Name(step.type))
        yield Hit(message, (in_event(call, step, Name("event:"), Name(step.event_name)),), cause="differs")
    else:
        message = Message("Frames have no event: line, so clients that listen by event name see nothing.")
        severity: Severity = "note" if not call.url else "error" if is_messages else "warning"
        yield Hit(message, (in_event(call, misnamed[0], Name("event:"), ABSENT),), severity=severity)


@_rule(
    "warning",
    "server",
    title="The stream has an unknown event type",
    fix="Use OpenAI's name for the event, or send it as an SSE comment.",
)
def event_unknown(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """The stream holds an event of a type that the Responses API does not have.

    The Python SDK passes it through. The Node SDK's stream helper throws, even after the terminal event, and also on
    Open Responses' `response.reasoning.delta`. On the Codex backend, which has events of its own for its own clients,
    it is a note.
    """
    unknown = {
        step.type: step
        for step in index.stream.steps
        if step.type not in _KNOWN_EVENTS and step.kind not in ("done", "error", "unreadable")
    }
    if unknown and not call.socket:
        yield Hit(
            sentences(
                Message("The Responses API has no event of type {}.", names(unknown)), crash_claim(call, node=True)
            ),
            tuple(in_event(call, step) for step in list(unknown.values())[:3]),
            cause=min(unknown),
            severity="note" if on_codex_backend(call) else None,
        )
