"""What Responses events carry: required fields, ids, indexes, and the final output."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from tapdiff.analysis.check.rules.registry import EVENT_RULES
from tapdiff.analysis.check.rules.sdk_claims import crashes_helpers
from tapdiff.analysis.check.stream_index import COMPLETED, ITEM_ADDED, ITEM_DONE, StreamIndex, Track
from tapdiff.analysis.findings.evidence import in_answer, in_event, missing_event
from tapdiff.analysis.findings.finding import ABSENT, Evidence, Hit
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call, Step
from tapdiff.tap.outcome import identifier
from tapdiff.tap.protocols.responses.events import EVENTS, UNPLACED
from tapdiff.tap.protocols.routes import address

_KNOWN = {*EVENTS, *UNPLACED, "[DONE]", "unreadable", "untyped", "response.error"}
_ANNOTATION = "response.output_text.annotation.added"
_NUMBERED_SINCE = datetime(2025, 7, 1, tzinfo=UTC).timestamp()
_SURVIVABLE = {
    "item_id",
    "summary_index",
    "item.id",
    "item.arguments",
    "response.model",
    "response.created_at",
    "response.output",
}
# The fields without which the Python helper raises, by the event that it then raises on.
_NEEDED_BY_PYTHON = {
    "response.created": {"type", "response"},
    "response.completed": {"type", "response"},
    "response.content_part.added": {"part"},
    "response.output_text.delta": {"content_index", "delta"},
    "response.output_text.done": {"content_index"},
    "response.function_call_arguments.delta": {"delta"},
}
_NEEDED_FOR_DELTAS = {
    "response.output_text.delta": {"item.content", "part.text"},
    "response.function_call_arguments.delta": {"item.arguments"},
}


@EVENT_RULES.rule(
    "error",
    "server",
    fix="Send every field that the event's type requires. Until then, read the raw events without a stream helper.",
    explains=("stream-text-differs", "closing-event-missing", "sequence-number-missing", "answer-field-missing"),
)
def event_field_missing(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """Events lack fields that their type requires, such as `output_index` or `content_index`.

    Clients place each delta by those fields. Fields that the official helpers can do without, such as `item_id`,
    make a warning.
    """
    lacking = [step for step in outline.steps if step.lacks]
    if not lacking:
        return
    first_without = {name: step for step in reversed(lacking) for name in step.lacks}
    fields = sorted(first_without, key=lambda name: (first_without[name].position, name))
    crashes = _python_needs(lacking, outline)
    types = ("a frame with no type" if step.type == "untyped" else step.type for step in lacking)
    unnumbered = " They have no sequence_number either." if all(s.sequence is None for s in outline.steps) else ""
    yield Hit(
        f"Required fields are missing or empty in {counted(sum(step.count for step in lacking), 'event')}: "
        f"{listed(fields)}, in {listed(dict.fromkeys(types), most=4)}.{unnumbered}" + crashes_helpers(call, crashes),
        tuple(in_event(call, first_without[name], name, ABSENT) for name in fields[:4]),
        cause=min(fields),
        severity=None if crashes or not _SURVIVABLE.issuperset(fields) else "warning",
    )


def _python_needs(lacking: list[Step], outline: StreamIndex) -> bool:
    if any(_NEEDED_BY_PYTHON.get(step.type, set()).intersection(step.lacks) for step in lacking):
        return True
    for track in outline.tracks:
        lacks = {name for step in track.steps if step is not track.done for name in step.lacks}
        for step in track.steps:
            if step.type in _NEEDED_FOR_DELTAS and track.added:
                unplaced = (step.output_index is None) != (track.added.output_index is None)
                if unplaced or lacks & _NEEDED_FOR_DELTAS[step.type]:
                    return True
    return False


@EVENT_RULES.rule("warning", "server", fix="Number every event, from 0.")
def sequence_number_missing(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """Events have no `sequence_number`.

    OpenAI's had none before June 2025, and the official SDKs accept that. Strictly typed clients do not, and a lost
    event cannot be noticed. Where no event has one, it is a note unless the call is known to be more recent.
    """
    bare = [step for step in outline.steps if step.sequence is None and step.type in EVENTS]
    if bare:
        some = any(step.sequence is not None for step in outline.steps)
        which = listed(dict.fromkeys(step.type for step in bare), most=4) if some else "every event"
        yield Hit(
            f"sequence_number is missing from {which}.",
            (in_event(call, bare[0], "sequence_number", ABSENT),),
            severity=None if some or (call.started_at or 0) > _NUMBERED_SINCE else "note",
        )


@EVENT_RULES.rule(
    "error",
    "server",
    fix="Make each id once, and use it in every event and in the final response.",
    explains=("final-output-differs",),
)
def stream_id_changed(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """The response's id, an item's id, a `call_id` or a tool's name changes within one stream.

    Clients join events by these ids, and send them back as `previous_response_id` and `call_id`. The id of a
    message that differs only in the final output is a warning.
    """
    snapshots = [step for step in outline.steps if step.response_id]
    if changed := next((step for step in snapshots if step.response_id != snapshots[0].response_id), None):
        yield Hit(
            f"The response id changes between {snapshots[0].type} and {changed.type}."
            + crashes_helpers(call, node=True),
            tuple(in_event(call, step, "response.id", step.response_id) for step in (snapshots[0], changed)),
            cause="response",
        )
    elif hit := next(filter(None, (_item_id_change(call, track) for track in outline.tracks)), None):
        yield hit
    elif outline.end and not call.response.rebuilt and len(call.response.items) == len(outline.tracks):
        yield from _final_id_change(call, outline, outline.end)


def _item_id_change(call: Call, track: Track) -> Hit | None:
    head, done = track.head, track.done
    for step in track.steps:
        if step.call_id and head.call_id and step.call_id != head.call_id:
            paths, values = ("item.call_id",) * 2, (head.call_id, step.call_id)
        elif step.name and head.name and step.name != head.name:
            return Hit(
                f"One call has two names: {head.name[:80]} in {head.type}, and {step.name[:80]} in {step.type}.",
                (in_event(call, head, "item.name", head.name), in_event(call, step, "item.name", step.name)),
                cause="name",
            )
        elif head.item_id and step.item_id != head.item_id and (step.item_id or (step is done and not step.lacks)):
            paths, values = (_id_path(head), _id_path(step)), (head.item_id, step.item_id or ABSENT)
        else:
            continue
        crashes = bool(track.added and done and (done.item_id, done.call_id) != (head.item_id, head.call_id))
        return Hit(
            f"One item has two ids: {paths[0]} in {head.type} is not the {paths[1]} in {step.type}."
            + crashes_helpers(call, crashes and _same_place(head, done), node=True),
            (in_event(call, head, paths[0], values[0]), in_event(call, step, paths[1], values[1])),
            cause="item",
        )
    return None


def _same_place(one: Step, another: Step | None) -> bool:
    return another is not None and one.output_index == another.output_index


def _id_path(step: Step) -> str:
    return "item.id" if step.type in (ITEM_ADDED, ITEM_DONE) else "item_id"


def _final_id_change(call: Call, outline: StreamIndex, end: Step) -> Iterator[Hit]:
    items = call.response.items
    known = {item.id for item in items} | {item.call_id for item in items}
    for track, item in zip(outline.tracks, items, strict=True):
        head = track.done or track.head
        for name, streamed, final in (("call_id", head.call_id, item.call_id), ("id", head.item_id, item.id)):
            if streamed and streamed not in known and head.item_type == item.wire_type:
                yield Hit(
                    f"The {item.wire_type} item has another {name} in {end.type} than in {head.type}.",
                    (
                        in_event(call, head, f"item.{name}", streamed),
                        in_answer(call, f"{item.path}.{name}", final or ABSENT),
                    ),
                    cause="final",
                    severity=None if item.kind == "tool_call" else "warning",
                )
                return


@EVENT_RULES.rule(
    "error",
    "server",
    fix="Give each item the next output_index, from 0, and keep it in all of that item's events.",
    explains=("stream-id-changed", "stream-text-differs", "event-repeated", "closing-event-missing"),
)
def output_index_wrong(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """Two items share an `output_index`, or one item's events have several.

    Clients keep items by this index, so text and arguments land in the wrong one. An index that only skips a number
    is a warning.
    """
    owners: dict[int, Step] = {}
    for track in outline.tracks:
        head = track.head
        if head.output_index is None:
            continue
        owner = owners.setdefault(head.output_index, head)
        stray = next((step for step in track.steps if step.output_index not in (None, head.output_index)), None)
        if owner is not head:
            crashes = owner.type == head.type == ITEM_ADDED
            message = f"Two items share output_index {head.output_index} in {head.type}."
            yield Hit(message + crashes_helpers(call, crashes), _indexes(call, owner, head), cause="shared")
            return
        if stray:
            message = f"An item has output_index {head.output_index} in {head.type}, but {stray.output_index} in"
            yield Hit(f"{message} {stray.type}.", _indexes(call, head, stray), cause="changed")
            return
    if owners and max(owners) >= len(outline.tracks) and not outline.resumed:
        skipped = next(index for index in range(len(owners) + 1) if index not in owners)
        message = f"output_index reaches {max(owners)}, but no item has {skipped}."
        yield Hit(message, _indexes(call, owners[max(owners)]), cause="skipped", severity="warning")


def _indexes(call: Call, *steps: Step) -> tuple[Evidence, ...]:
    return tuple(in_event(call, step, "output_index", step.output_index) for step in steps)


@EVENT_RULES.rule(
    "error",
    "server",
    fix="End with the event that matches the status: response.completed, response.incomplete or response.failed.",
    explains=("answer-cut-off", "answer-unfinished"),
)
def ending_contradicts_status(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """The terminal event and the `status` inside it disagree.

    A client that goes by the event's type takes a cut-off or failed answer for a whole one.
    """
    end = outline.end
    if end and end.status and end.type != f"response.{end.status}" and end.status != "cancelled":
        reason = f" ({call.response.incomplete_reason})" if identifier(call.response.incomplete_reason) else ""
        yield Hit(
            f"The stream ends with {end.type}, but the status inside it is {identifier(end.status)}{reason}.",
            (in_event(call, end), in_event(call, end, "response.status", end.status)),
            cause=end.status,
        )


@EVENT_RULES.rule(
    "error",
    "server",
    fix="Put the finished items in the terminal event's output. Until then, collect response.output_item.done events.",
)
def final_output_empty(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """`response.completed` has an empty `output`, although items were streamed.

    The SDKs' final response is that event's, so `output_text` is empty and tool calls are lost. It is a warning where
    `output` is null, which the SDKs rebuild, and on the Codex backend, whose client reads the items as they come.
    """
    if outline.end and outline.end.type == COMPLETED and call.response.rebuilt and not outline.end.lacks:
        null = any(path == "output" for path, _ in call.response.schema_violations)
        yield Hit(
            f"{COMPLETED} has {'no' if null else 'an empty'} output, although the stream sent "
            f"{counted(len(call.response.items), 'item')}."
            + ("" if null else " The SDKs' final output_text is empty."),
            (in_event(call, outline.tracks[0].head), in_answer(call, "output", ABSENT if null else "[]")),
            severity="warning" if null or _on_codex_backend(call) else None,
        )


def _on_codex_backend(call: Call) -> bool:
    return "/codex/" in address(call.url).path or header(call.request_headers, "chatgpt-account-id") is not None


@EVENT_RULES.rule(
    "error",
    "server",
    fix="Stream every item that the final output holds, and keep every streamed item in it.",
    explains=("sequence-broken", "answer-empty"),
)
def final_output_differs(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """The terminal event's `output` holds other items than were streamed, or has them in another order.

    An app that reads the events and one that reads the final response get different answers. It is an error for
    messages and tool calls, and a warning for other items and for the order.
    """
    if not outline.end or outline.end.type != COMPLETED or call.response.rebuilt or outline.resumed:
        return
    streamed = [track.head.item_type if track.added or track.done else None for track in outline.tracks]
    final = [item.wire_type for item in call.response.items]
    if streamed == final or None in streamed:
        return
    indexes = [track.head.output_index for track in outline.tracks]
    if Counter(streamed) == Counter(final) and indexes == list(range(len(final))):
        yield Hit(
            f"The output of {COMPLETED} has its items in another order than their output_index gave them.",
            (in_answer(call, "output", listed(map(str, final))),),
            cause="order",
            severity="warning",
        )
    vital = ("message", "function_call", "custom_tool_call")
    for kind in Counter(streamed) - Counter(final):
        step = outline.tracks[streamed.index(kind)].head
        yield Hit(
            f"A {kind} item was streamed, but is missing from the output of {COMPLETED}.",
            (in_event(call, step), in_answer(call, "output", listed(map(str, final)))),
            cause=f"lost {kind}",
            severity=None if kind in vital else "warning",
        )
    for kind in Counter(final) - Counter(streamed):
        item = next(item for item in reversed(call.response.items) if item.wire_type == kind)
        yield Hit(
            f"The output of {COMPLETED} holds a {kind} item that was never streamed: it had no {ITEM_ADDED}, "
            f"no delta and no {ITEM_DONE}.",
            (missing_event(call, outline.end.position, ITEM_ADDED), in_answer(call, f"{item.path}.type", kind)),
            cause=f"unstreamed {kind}",
            severity=None if kind in vital and (item.text or item.kind != "message") else "warning",
        )


@EVENT_RULES.rule("warning", "server", fix="Make an item's events and its copy in the final output from one source.")
def item_detail_differs(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """An item's reasoning, citations or `encrypted_content` are in its events or in the final output, but not in both.

    An app that reads only one of the two goes without them.
    """
    if not outline.end or outline.end.type != COMPLETED or call.response.rebuilt or outline.resumed:
        return
    final = {item.id: item for item in call.response.items}
    for track in outline.tracks:
        if not (track.done and (item := final.get(track.done.item_id))):
            continue
        told = {step.type for step in track.steps}
        sources = [source for part in item.parts for source in part.citations]
        thought = any("reasoning" in name and name.endswith(".delta") for name in told)
        if item.kind == "reasoning" and thought and not any(part.text for part in item.parts):
            field, fault = (
                "summary",
                f"The reasoning was streamed, but its summary and content in {COMPLETED} are empty.",
            )
        elif _ANNOTATION in told and not sources:
            field, fault = "content[].annotations", f"{_ANNOTATION} gave citations that {COMPLETED} does not have."
        elif _ANNOTATION not in told and any("://" in source for source in sources):
            field, fault = "content[].annotations", f"{COMPLETED} has citations that no {_ANNOTATION} gave."
        elif item.streamed_digest and not item.streamed_digest.size:
            field, fault = (
                "encrypted_content",
                f"The reasoning has encrypted_content in {COMPLETED}, but not in {ITEM_DONE}.",
            )
        else:
            continue
        yield Hit(fault, (in_event(call, track.done), in_answer(call, f"{item.path}.{field}", "(differs)")), field)
        return


@EVENT_RULES.rule("warning", "server", fix="Give each frame an event: line that equals the type in its data.")
def event_name_wrong(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """A frame's `event:` line is not the `type` in its data.

    The official Python and Node SDKs go by `type`. Clients that listen by event name miss the event. Several gateways
    send no `event:` lines at all. In a pasted stream, which may have lost them, that is a note.
    """
    odd = [step for step in outline.steps if step.event_name is not None and step.type in EVENTS]
    if odd and not call.socket:
        step = next((step for step in odd if step.event_name), odd[0])
        if step.event_name:
            message = f"The event: line says {step.event_name}, but the data's type is {step.type}."
            yield Hit(message, (in_event(call, step, "event:", step.event_name),), cause="differs")
        else:
            message = "Frames have no event: line, so clients that listen by event name see nothing."
            yield Hit(message, (in_event(call, step, "event:", ABSENT),), severity=None if call.url else "note")


@EVENT_RULES.rule("warning", "server", fix="Use OpenAI's name for the event, or send it as an SSE comment.")
def event_unknown(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """The stream holds an event of a type that the Responses API does not have.

    The Python SDK passes it through. The Node SDK's stream helper throws, even after the terminal event. On the Codex
    backend, which has events of its own for its own clients, it is a note.
    """
    strangers = {step.type: step for step in (*outline.after_end, *outline.steps) if step.type not in _KNOWN}
    if strangers and not call.socket:
        yield Hit(
            f"The Responses API has no event of type {listed(name[:80] for name in strangers)}. "
            "The Node SDK's stream helper throws on unknown events.",
            tuple(in_event(call, step) for step in list(strangers.values())[:3]),
            cause=min(strangers),
            severity="note" if _on_codex_backend(call) else None,
        )
