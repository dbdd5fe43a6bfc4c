"""Responses events that are missing, repeated or out of order."""

import re
from collections.abc import Iterator

from tapdiff.analysis.check.rules.registry import EVENT_RULES
from tapdiff.analysis.check.rules.sdk_claims import crashes_helpers
from tapdiff.analysis.check.stream_index import COMPLETED, CREATED, ITEM_ADDED, ITEM_DONE, StreamIndex, Track, role_of
from tapdiff.analysis.findings.evidence import at_url, in_event, missing_event
from tapdiff.analysis.findings.finding import Hit, Severity
from tapdiff.analysis.findings.formatting import counted
from tapdiff.tap.model import Call, Step
from tapdiff.tap.protocols.responses.events import EVENTS
from tapdiff.tap.protocols.sse import DONE

_STARTING_AFTER = re.compile(r"[?&]starting_after=([0-9]{1,9})\b")
_SEQUENCE = ("sequence-broken",)
# Each text event that belongs inside a part, with the name of that part's own events.
_PART_OF = {
    f"response.{text}.{stage}": f"response.{part}"
    for text, part in [
        ("output_text", "content_part"),
        ("refusal", "content_part"),
        ("reasoning_summary_text", "reasoning_summary_part"),
    ]
    for stage in ("delta", "done")
}
# The type of item that each delta belongs to.
_ITEM_OF = {
    "response.output_text.delta": "message",
    "response.function_call_arguments.delta": "function_call",
    "response.custom_tool_call_input.delta": "custom_tool_call",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}
_CLOSED_BY = {
    name: f"{name.rpartition('.')[0]}.done" for name, kind in EVENTS.items() if kind.role in ("delta", "part_added")
}
# Events for which the Python helper looks up the item.
_LOOKED_UP = (
    "response.content_part.added",
    "response.output_text.delta",
    "response.output_text.done",
    "response.function_call_arguments.delta",
)


@EVENT_RULES.rule("error", "server", fix="Open every stream with response.created.", explains=_SEQUENCE)
def stream_start_missing(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """A Responses stream does not begin with `response.created`.

    The official stream helpers build the response from that event, and refuse any other first, even `keepalive`.
    A resumed stream starts in the middle, and is not held to this.
    """
    events = (step for step in outline.steps if step.type in EVENTS or not (call.socket or step.type == "unreadable"))
    first = next(events, None)
    if first and first.type not in (CREATED, "error") and not outline.resumed:
        late = next((step for step in outline.steps if step.type == CREATED), None)
        yield Hit(
            f"The stream begins with {first.type}, and {CREATED} {'comes only later' if late else 'never comes'}."
            + crashes_helpers(call, node=True),
            (in_event(call, first), in_event(call, late) if late else missing_event(call, first.position, CREATED)),
        )


@EVENT_RULES.rule(
    "error",
    "server",
    fix="Send each event once, and the terminal event last. Look for two layers that both write the stream.",
    explains=("final-output-differs", "closing-event-missing", "sequence-broken"),
)
def events_after_end(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """Events follow the one that ended the response, or `[DONE]`.

    A client that stops at the terminal event loses them. One that reads on shows the text twice, or runs a tool twice.
    """
    marker = next((step for step in outline.steps[:-1] if step.type == DONE), None)
    if marker and outline.end:
        message = f"{DONE} comes before {outline.end.type}, and the SDKs stop reading at it."
        yield Hit(message + crashes_helpers(call), (in_event(call, marker), in_event(call, outline.end)), cause=DONE)
    late = [step for step in outline.after_end if step.type in EVENTS]
    if late and outline.end:
        again = late[0].type == CREATED
        amount = counted(sum(step.count for step in late), "more event")
        what = f"the stream starts again from {CREATED}: {amount}" if again else f"the stream sends {amount}"
        yield Hit(
            f"After {outline.end.type}, {what}"
            + (", a duplicate of the response." if again else f", the first being {late[0].type}."),
            (in_event(call, outline.end), in_event(call, late[0])),
            cause="restart" if again else late[0].type,
        )


@EVENT_RULES.rule(
    "error",
    "server",
    fix="Retry or fall back only before the first event is sent. After that, end the stream with response.failed.",
    explains=(
        *("event-repeated", "output-index-wrong", "stream-id-changed", "final-output-differs", "sequence-broken"),
        *("closing-event-missing", "stream-text-differs", "text-doubled", "event-out-of-order"),
    ),
)
def stream_restarted(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """A second `response.created` comes in the middle of the output.

    A gateway retried or fell back after it had passed events on, so the app gets the start of one answer and then the
    whole of another.
    """
    begun = outline.tracks[0].steps[0].position if outline.tracks else None
    starts = [step for step in outline.steps if step.type == CREATED]
    if begun is not None and starts and starts[0].position < begun < starts[-1].position:
        first, again = starts[0], starts[-1]
        renamed = ", with another response id" if again.response_id != first.response_id else ""
        yield Hit(
            f"The stream starts again in the middle of its output: a duplicate {CREATED} comes{renamed}.",
            tuple(in_event(call, step, "response.id", step.response_id) for step in (first, again)),
        )


@EVENT_RULES.rule(
    "error",
    "server",
    fix="Send each event once. Look for a gateway that makes its own events and also passes on the upstream's.",
    explains=("sequence-broken", "event-out-of-order", "stream-text-differs", "text-doubled"),
)
def event_repeated(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """An event that should come once comes twice.

    Clients that collect items from the events then hold a message twice, or run a tool twice.
    """
    seen: dict[tuple[str, int | None, int | None], Step] = {}
    for step in outline.steps:
        role = role_of(step)
        if role in (None, "delta", "progress") or (role == "open" and step.type != CREATED):
            continue
        first = seen.setdefault((step.type, step.slot, step.part_index), step)
        if first is not step and (role in ("open", "item_added", "item_done") or not step.lacks):
            crashes = role == "item_added" and step.output_index == first.output_index and "item" not in step.lacks
            yield Hit(
                f"{step.type} is sent twice{'' if step.slot is None else ' for one item'}: the second is a duplicate."
                + crashes_helpers(call, crashes, node=True),
                (in_event(call, first), in_event(call, step)),
                cause=step.type,
                severity="error" if role in ("item_added", "item_done") else "warning",
            )
            return


@EVENT_RULES.rule(
    "error",
    "server",
    fix=f"Send {ITEM_ADDED} for each item before any other event about it.",
    explains=("part-never-announced", "sequence-broken", "output-index-wrong", "event-out-of-order"),
)
def item_never_announced(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """Events arrive for an item that `response.output_item.added` has not announced.

    Clients have nowhere to put the deltas. An item that comes whole, in `response.output_item.done` alone, is a
    warning.
    """
    for track in () if outline.resumed else outline.tracks:
        first = track.steps[0]
        if first is track.added:
            continue
        early = [step for step in track.steps if not track.added or step.position < track.added.position]
        taken = {other.added.output_index for other in outline.tracks if other.added and other is not track}
        crashes = any(step.type in _LOOKED_UP and step.output_index not in taken for step in early)
        when = f"before its {ITEM_ADDED}" if track.added else f"for an item that no {ITEM_ADDED} announced"
        yield Hit(
            f"{first.type} arrives {when}." + crashes_helpers(call, crashes, node=True),
            (
                in_event(call, track.added) if track.added else missing_event(call, first.position, ITEM_ADDED),
                in_event(call, first),
            ),
            severity="warning" if track.steps == [track.done] else None,
        )
        return


@EVENT_RULES.rule(
    "error",
    "server",
    fix="Stream each item with the events of its own type, under its own output_index and item_id.",
    explains=(
        *("part-never-announced", "closing-event-missing", "stream-text-differs", "text-never-streamed"),
        "final-output-differs",
    ),
)
def delta_for_wrong_item(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """A delta belongs to another type of item or part, as when a function call's arguments come as text.

    Clients drop it, or show it to the user. Reasoning that is streamed into another item is a warning, and so is a
    part that has the wrong type only when it is closed.
    """
    for track in outline.tracks:
        kind = track.added and track.added.item_type
        if kind and (step := next((s for s in track.steps if _ITEM_OF.get(s.type, kind) != kind), None)):
            right = next((name for name, item in _ITEM_OF.items() if item == kind), None)
            yield Hit(
                f"{step.type} arrives for a {kind[:40]} item{f', which takes {right}' if right else ''}.",
                (in_event(call, track.head, "item.type", kind), in_event(call, step)),
                cause=step.type,
                severity="warning" if "reasoning" in step.type else None,
            )
            return
        texts = {step.part_index: step for step in track.steps if step.type == "response.output_text.delta"}
        for step in track.steps:
            if "content_part" in step.type and step.part_index in texts and step.item_type not in (None, "output_text"):
                opens = role_of(step) == "part_added"
                yield Hit(
                    f"{step.type} gives a part the type {(step.item_type or '')[:40]}, but its deltas are output_text."
                    + crashes_helpers(call, opens and step in track.steps[:2] and kind == "message"),
                    (in_event(call, step, "part.type", step.item_type), in_event(call, texts[step.part_index])),
                    cause="part",
                    severity=None if opens else "warning",
                )
                return


@EVENT_RULES.rule(
    "error",
    "server",
    fix="Announce each part before its text, and give the text events that part's index.",
    explains=(
        "sequence-broken",
        "event-out-of-order",
        "stream-text-differs",
        "closing-event-missing",
        "text-never-streamed",
    ),
)
def part_never_announced(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """Text arrives for a part that `response.content_part.added` has not announced.

    The stream helpers index into the item's content, and find nothing there. The same gap in a reasoning summary is
    a warning.
    """
    for track in outline.tracks:
        if outline.resumed and not track.added:
            continue
        announced: list[tuple[str, int | None]] = []
        for step in track.steps:
            if role_of(step) == "part_added":
                announced.append((step.type.removesuffix(".added"), step.part_index))
            elif (part := _PART_OF.get(step.type)) and not _is_announced(part, step.part_index, announced):
                index_field = EVENTS[step.type].index_field
                parts = sum(name == part for name, _ in announced)
                crashes = "output_text" in step.type and (step.part_index or 0) >= parts
                yield Hit(
                    f"{step.type} arrives for {index_field} {step.part_index or 0}, which no {part}.added has "
                    "announced." + crashes_helpers(call, crashes, node=True),
                    (missing_event(call, step.position, f"{part}.added"), in_event(call, step)),
                    cause=part,
                    severity="warning" if "summary" in part else None,
                )
                return
            elif "output_text" in step.type and part and (step.part_index or 0) >= len(announced):
                yield Hit(
                    f"{step.type} has content_index {step.part_index}, but the item has only "
                    f"{counted(len(announced), 'part')}: the index counts from 0 in each item."
                    + crashes_helpers(call, bool(track.added) and track.head.item_type == "message"),
                    (in_event(call, step, "content_index", step.part_index),),
                    cause="content_index",
                )
                return


def _is_announced(part: str, index: int | None, announced: list[tuple[str, int | None]]) -> bool:
    return any(name == part and (index == known or None in (index, known)) for name, known in reversed(announced))


@EVENT_RULES.rule(
    "error",
    "server",
    fix="Send an item's events in order: added, deltas, the text's done, the part's done, the item's done.",
    explains=("sequence-broken", "stream-text-differs"),
)
def event_out_of_order(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """An event arrives after the one that closed its text, part or item.

    A client that acts on a `.done` event has acted on less than the whole. Where only the `.done` events are
    swapped, nothing is lost, and it is a warning. Items may interleave.
    """
    for track in outline.tracks:
        closed: dict[tuple[str, int | None], Step] = {}
        for step in track.steps:
            closer = closed and (
                closed.get((ITEM_DONE, None))
                or closed.get((_CLOSED_BY.get(step.type, ""), step.part_index))
                or closed.get((f"{_PART_OF.get(step.type)}.done", step.part_index))
            )
            if closer and closer.type != step.type and role_of(step) != "progress":
                yield Hit(
                    f"{step.type} arrives out of order, after {closer.type} has closed what it belongs to.",
                    (in_event(call, closer), in_event(call, step)),
                    cause=step.type,
                    severity=None if role_of(step) == "delta" else "warning",
                )
                return
            if step.type.endswith(".done"):
                closed[step.type, step.part_index] = step


@EVENT_RULES.rule(
    "error", "server", fix="Close every text, part and item with its .done event before the end.", explains=_SEQUENCE
)
def closing_event_missing(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """The response completes while an item, part or text is still open.

    Agents such as Codex take messages and tool calls from `response.output_item.done` alone, so without it they lose
    them. Other missing `.done` events are warnings. A response that fails or is cut off may leave items open.
    """
    if not outline.end or outline.end.type != COMPLETED:
        return
    for track in outline.tracks:
        if not (missing := _unclosed(track)):
            continue
        kind = track.head.item_type if track.added or track.done else None
        severity: Severity = "warning"
        if ITEM_DONE in missing and kind in ("message", "function_call", "custom_tool_call"):
            severity = "error"
        elif kind == "mcp_list_tools":  # OpenAI closes only the last of several
            continue
        position = track.done.position if track.done else track.steps[-1].position + track.steps[-1].count
        yield Hit(
            f"{COMPLETED} arrives, but the {kind or 'output'} item never got {' or '.join(missing)}.",
            tuple(missing_event(call, position, name) for name in missing),
            cause=missing[-1],
            severity=severity,
        )
        return


def _unclosed(track: Track) -> list[str]:
    sent = {(step.type, step.part_index) for step in track.steps}
    owed = [(_CLOSED_BY[step.type], step.part_index) for step in reversed(track.steps) if step.type in _CLOSED_BY]
    missing = [name for name, index in owed if (name, index) not in sent and (name, None) not in sent]
    return [*dict.fromkeys(missing), *([] if track.done else [ITEM_DONE])]


@EVENT_RULES.rule(
    "warning", "server", fix="Number the events from 0 in steps of 1, after any that a gateway adds or removes."
)
def sequence_broken(call: Call, outline: StreamIndex) -> Iterator[Hit]:
    """`sequence_number` does not start at 0 or after `starting_after`, or skips, repeats or runs backwards.

    Events were dropped, repeated or reordered on the way, or a gateway numbers them wrongly. Resuming a stream with
    `starting_after` relies on these numbers. Where text was lost too, that is reported instead.
    """
    last: Step | None = None
    for step in outline.steps:
        if step.sequence is None:
            continue
        if last and last.sequence is not None:
            previous, between = last.sequence + last.count - 1, step.position - last.position - last.count
            if not previous < step.sequence <= previous + 1 + between:
                fault = "a gap" if step.sequence > previous else "a repeat" if step.sequence == previous else "disorder"
                yield Hit(
                    f"sequence_number goes from {previous} to {step.sequence} at {step.type}: {fault} in the events.",
                    (in_event(call, step, "sequence_number", step.sequence),),
                )
                return
        last = step
    if (first := outline.steps[0]).type == CREATED and first.sequence and call.generates:
        message = f"sequence_number starts at {first.sequence} in {CREATED}, not at 0."
        yield Hit(message, (in_event(call, first, "sequence_number", first.sequence),), cause="start")
    after = _STARTING_AFTER.search(call.url)
    if after and first.sequence is not None and first.sequence != int(after[1]) + 1:
        message = f"The stream is resumed with starting_after {after[1]}, but its sequence_number starts at"
        evidence = (at_url(call), in_event(call, first, "sequence_number", first.sequence))
        yield Hit(f"{message} {first.sequence}, so events are repeated or lost.", evidence, cause="resumed")
