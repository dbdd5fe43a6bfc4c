"""The terminal event of a Responses stream, held against the events before it."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from tapdiff.analysis.check.grammar_walker import StreamedElement
from tapdiff.analysis.check.rules.registry import STREAM_RULES
from tapdiff.analysis.check.rules.stream_fields import on_codex_backend
from tapdiff.analysis.check.stream_index import StreamIndex
from tapdiff.analysis.findings.evidence import in_answer, in_event, missing_event
from tapdiff.analysis.findings.finding import ABSENT, Hit
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.tap.model import Call, Item, Step
from tapdiff.tap.outcome import identifier
from tapdiff.tap.protocols.responses.grammar import COMPLETED, GRAMMAR, ITEM_ADDED, ITEM_DONE

_rule = partial(STREAM_RULES.rule, protocols=("responses",))

_ANNOTATION = "response.output_text.annotation.added"


@_rule(
    "error",
    "server",
    fix="End with the event that matches the status: response.completed, response.incomplete or response.failed.",
    explains=("answer-cut-off", "answer-unfinished"),
)
def ending_contradicts_status(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """The terminal event and the `status` inside it disagree.

    A client that goes by the event's type takes a cut-off or failed answer for a whole one.
    """
    end = index.end
    if end and end.status and end.type != f"response.{end.status}" and end.status != "cancelled":
        reason = f" ({call.response.incomplete_reason})" if identifier(call.response.incomplete_reason) else ""
        yield Hit(
            f"The stream ends with {end.type}, but the status inside it is {identifier(end.status)}{reason}.",
            (in_event(call, end), in_event(call, end, "response.status", end.status)),
            cause=end.status,
        )


@_rule(
    "error",
    "server",
    fix="Put the finished items in the terminal event's output. Until then, collect response.output_item.done events.",
)
def final_output_empty(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """`response.completed` has an empty `output`, although items were streamed.

    The SDKs' final response is that event's, so `output_text` is empty and tool calls are lost. It is a warning where
    `output` is null, which the SDKs rebuild, and on the Codex backend, whose client reads the items as they come.
    """
    if index.end and index.end.type == COMPLETED and call.response.rebuilt and not index.end.lacks:
        null = any(path == "output" for path, _ in call.response.schema_violations)
        yield Hit(
            f"{COMPLETED} has {'no' if null else 'an empty'} output, although the stream sent "
            f"{counted(len(call.response.items), 'item')}."
            + ("" if null else " The SDKs' final output_text is empty."),
            (in_event(call, index.items[0].head), in_answer(call, "output", ABSENT if null else "[]", public=True)),
            severity="warning" if null or on_codex_backend(call) else None,
        )


def _comparable_end(call: Call, index: StreamIndex) -> Step | None:
    """Return `response.completed`, if it has an output and all the events before it were seen."""
    completed = index.end and index.end.type == COMPLETED
    return index.end if completed and not (call.response.rebuilt or index.resumed) else None


@_rule(
    "error",
    "server",
    fix="Stream every item that the final output holds, and keep every streamed item in it.",
    explains=("sequence-broken", "answer-empty"),
)
def final_output_differs(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """The terminal event's `output` holds other items than were streamed, or has them in another order.

    An app that reads the events and one that reads the final response get different answers. It is an error for
    messages and tool calls, and a warning for other items and for the order.
    """
    streamed = [item.wire_type for item in index.items]
    final = [item.wire_type for item in call.response.items]
    if streamed == final or None in streamed or not (end := _comparable_end(call, index)):
        return
    output = in_answer(call, "output", listed(map(str, final)), public=True)
    in_index_order = [item.head.output_index for item in index.items] == list(range(len(final)))
    if in_index_order and Counter(streamed) == Counter(final):
        message = f"The output of {COMPLETED} has its items in another order than their output_index gave them."
        yield Hit(message, (output,), cause="order", severity="warning")
    for wire_type in Counter(streamed) - Counter(final):
        yield Hit(
            f"A {wire_type} item was streamed, but is missing from the output of {COMPLETED}.",
            (in_event(call, index.items[streamed.index(wire_type)].head), output),
            cause=f"lost {wire_type}",
            severity=None if wire_type in GRAMMAR.essential_items else "warning",
        )
    for wire_type in Counter(final) - Counter(streamed):
        item = next(item for item in reversed(call.response.items) if item.wire_type == wire_type)
        empty_message = item.kind == "message" and not item.text
        yield Hit(
            f"The output of {COMPLETED} holds a {wire_type} item that was never streamed: it had no {ITEM_ADDED}, "
            f"no delta and no {ITEM_DONE}.",
            (missing_event(call, end.position, ITEM_ADDED), in_answer(call, f"{item.path}.type", wire_type)),
            cause=f"unstreamed {wire_type}",
            severity=None if wire_type in GRAMMAR.essential_items and not empty_message else "warning",
        )


@_rule("warning", "server", fix="Make an item's events and its copy in the final output from one source.")
def item_detail_differs(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """An item's reasoning, citations or `encrypted_content` are in its events or in the final output, but not in both.

    An app that reads only one of the two goes without them.
    """
    if not _comparable_end(call, index):
        return
    final = {item.id: item for item in call.response.items}
    for streamed in index.items:
        closed = streamed.closed
        if closed and (item := final.get(closed.item_id)) and (difference := _detail_difference(streamed, item)):
            field, message = difference
            yield Hit(
                message,
                (in_event(call, closed), in_answer(call, f"{item.path}.{field}", "(differs)", public=True)),
                field,
            )
            return


def _detail_difference(streamed: StreamedElement, item: Item) -> tuple[str, str] | None:
    """Return the field that differs, and a sentence about it."""
    annotated = any(step.type == _ANNOTATION for step in streamed.steps)
    citations = [source for part in item.parts for source in part.citations]
    empty_reasoning = item.kind == "reasoning" and not any(part.text for part in item.parts)
    if empty_reasoning and any(step.kind in ("reasoning", "summary") for step in streamed.steps):
        return "summary", f"The reasoning was streamed, but its summary and content in {COMPLETED} are empty."
    if annotated and not citations:
        return "content[].annotations", f"{_ANNOTATION} gave citations that {COMPLETED} does not have."
    if not annotated and any("://" in source for source in citations):
        return "content[].annotations", f"{COMPLETED} has citations that no {_ANNOTATION} gave."
    if item.streamed_digest and not item.streamed_digest.size:
        return "encrypted_content", f"The reasoning has encrypted_content in {COMPLETED}, but not in {ITEM_DONE}."
    return None
