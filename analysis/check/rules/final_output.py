"""The terminal event of a Responses stream, compared with the events before it."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from tapdiff.analysis.check.grammar_walker import StreamedElement
from tapdiff.analysis.check.rules.registry import STREAM_RULES
from tapdiff.analysis.check.rules.stream_fields import on_codex_backend
from tapdiff.analysis.check.stream_index import StreamIndex
from tapdiff.analysis.findings.evidence import in_answer, in_event, missing_event
from tapdiff.analysis.findings.finding import ABSENT, Hit
from tapdiff.analysis.findings.formatting import counted, names
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.tap.model import Call, Item, Step
from tapdiff.tap.outcome import identifier
from tapdiff.tap.protocols.responses.grammar import COMPLETED, GRAMMAR, ITEM_ADDED, ITEM_DONE

_rule = partial(STREAM_RULES.rule, protocols=("responses",))

_ANNOTATION = Name("response.output_text.annotation.added")


@_rule(
    "error",
    "server",
    title="The final event and its status disagree",
    fix="End with the event that matches the status: response.completed, response.incomplete or response.failed.",
    explains=("answer-cut-off", "answer-unfinished"),
)
def ending_contradicts_status(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """The terminal event and the `status` inside it disagree.

    A client that goes by the event's type takes a cut-off or failed answer for a whole one.
    """
    end = index.end
    if end and end.status and end.type != f"response.{end.status}" and end.status != "cancelled":
        reason = identifier(call.response.incomplete_reason)
        status = Message("{} ({})" if reason else "{}", Name(identifier(end.status)), Name(reason))
        yield Hit(
            Message("The stream ends with {}, but the status inside it is {}.", Name(end.type), status),
            (in_event(call, end), in_event(call, end, "response.status", Name(end.status))),
            cause=end.status,
        )


@_rule(
    "error",
    "server",
    title="The final event has an empty output",
    fix="Put the finished items in the terminal event's output. Until then, collect response.output_item.done events.",
)
def final_output_empty(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """`response.completed` has an empty `output`, although items were streamed.

    The SDKs take their final response from that event, so `output_text` is empty and tool calls are lost. It is only a
    warning if `output` is null, because the SDKs then rebuild it, and on the Codex backend, whose client reads the
    items as they arrive.
    """
    if index.end and index.end.type == COMPLETED and call.response.rebuilt and not index.end.lacks:
        null = any(path == "output" for path, _ in call.response.schema_violations)
        output = "no output" if null else "an empty output"
        consequence = "" if null else " The SDKs' final output_text is empty."
        items = counted(len(call.response.items), "item")
        yield Hit(
            Message("response.completed has " + output + ", although the stream sent {}." + consequence, items),
            (in_event(call, index.items[0].head), in_answer(call, "output", ABSENT if null else Message("[]"))),
            severity="warning" if null or on_codex_backend(call) else None,
        )


def _comparable_end(call: Call, index: StreamIndex) -> Step | None:
    """Return `response.completed`, if it has an output and all the events before it were seen."""
    completed = index.end and index.end.type == COMPLETED
    return index.end if completed and not (call.response.rebuilt or index.resumed) else None


@_rule(
    "error",
    "server",
    title="The final output differs from the streamed items",
    fix="Stream every item that the final output holds, and keep every streamed item in it.",
    explains=("sequence-broken", "answer-empty"),
)
def final_output_differs(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """The terminal event's `output` does not hold the items that were streamed, or has them in a different order.

    An app that reads the events and one that reads the final response get different answers. It is an error for
    messages and tool calls, and a warning for other items and for the order.
    """
    streamed = [item.wire_type for item in index.items]
    final = [item.wire_type for item in call.response.items]
    if streamed == final or None in streamed or not (end := _comparable_end(call, index)):
        return
    output = in_answer(call, "output", names(map(str, final)))
    in_index_order = [item.head.output_index for item in index.items] == list(range(len(final)))
    if in_index_order and Counter(streamed) == Counter(final):
        message = Message("The items in the output of response.completed are not in the order of their output_index.")
        yield Hit(message, (output,), cause="order", severity="warning")
    for wire_type in Counter(streamed) - Counter(final):
        yield Hit(
            Message("A {} item was streamed, but is missing from the output of response.completed.", Name(wire_type)),
            (in_event(call, index.items[streamed.index(wire_type)].head), output),
            cause=f"lost {wire_type}",
            severity=None if wire_type in GRAMMAR.essential_items else "warning",
        )
    for wire_type in Counter(final) - Counter(streamed):
        item = next(item for item in reversed(call.response.items) if item.wire_type == wire_type)
        empty_message = item.kind == "message" and not item.text
        yield Hit(
            Message(
                "The output of response.completed holds a {} item that was never streamed: it had no "
                "response.output_item.added, no delta and no response.output_item.done.",
                Name(wire_type),
            ),
            (missing_event(call, end.position, ITEM_ADDED), in_answer(call, f"{item.path}.type", Name(wire_type))),
            cause=f"unstreamed {wire_type}",
            severity=None if wire_type in GRAMMAR.essential_items and not empty_message else "warning",
        )


@_rule(
    "warning",
    "server",
    title="An item's details differ in the final output",
    fix="Build an item's events and its copy in the final output from the same data.",
)
def item_detail_differs(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """An item's reasoning, citations or `encrypted_content` are in its events or in the final output, but not in both.

    An app that reads only the events, or only the final output, misses them.
    """
    if not _comparable_end(call, index):
        return
    final = {item.id: item for item in call.response.items}
    for streamed in index.items:
        closed = streamed.closed
        if closed and (item := final.get(closed.item_id)) and (difference := _detail_difference(streamed, item)):
            field, message = difference
            yield Hit(
                message, (in_event(call, closed), in_answer(call, f"{item.path}.{field}", Message("(differs)"))), field
            )
            return


def _detail_difference(streamed: StreamedElement, item: Item) -> tuple[str, Message] | None:
    """Return the field that differs, and a sentence about it."""
    annotated = any(step.type == _ANNOTATION for step in streamed.steps)
    citations = [source for part in item.parts for source in part.citations]
    empty_reasoning = item.kind == "reasoning" and not any(part.text for part in item.parts)
    if empty_reasoning and any(step.kind in ("reasoning", "summary") for step in streamed.steps):
        return "summary", Message(
            "The reasoning was streamed, but its summary and content in response.completed are empty."
        )
    if annotated and not citations:
        return "content[].annotations", Message("{} gave citations that response.completed does not have.", _ANNOTATION)
    if not annotated and any("://" in source for source in citations):
        return "content[].annotations", Message("response.completed has citations that no {} gave.", _ANNOTATION)
    if item.streamed_digest and not item.streamed_digest.size:
        return "encrypted_content", Message(
            "The reasoning has encrypted_content in response.completed, but not in {}.", Name(ITEM_DONE)
        )
    return None
