"""Events that are missing, repeated or out of order. Each protocol's grammar.py says which events break which rule."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from tapdiff.analysis.check.grammar_walker import Violation
from tapdiff.analysis.check.rules.registry import STREAM_RULES
from tapdiff.analysis.check.rules.sdk_claims import vendor_crash_claim
from tapdiff.analysis.check.stream_index import StreamIndex
from tapdiff.analysis.findings.evidence import at_url, in_event, missing_event
from tapdiff.analysis.findings.finding import Evidence, Hit, Rule, Stage
from tapdiff.analysis.findings.formatting import joined, sentences, short_name
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.tap.model import Call, Step
from tapdiff.tap.protocols.grammar import Input, Level, includes

_STARTING_AFTER = re.compile(r"[?&]starting_after=([0-9]{1,9})\b")


def worst_violation(call: Call, index: StreamIndex, rule: str) -> list[Hit]:
    """Return a hit for the first of a rule's most severe violations, if it has any."""
    found = index.violations and [violation for violation in index.violations if violation.illegal.rule == rule]
    return [_hit(call, index, min(found, key=lambda violation: violation.minor))] if found else []


def _hit(call: Call, index: StreamIndex, violation: Violation) -> Hit:
    illegal, step, other, element = violation.illegal, violation.step, violation.other, violation.target.element
    takes = other and element.delta_for(other.item_type)
    message = Message(
        illegal.message,
        **_step_fields("event", step),
        **_step_fields("other", other or Step(_missing(violation), step.position)),
        index=Message("{} {}", Name(element.index_field), violation.target.index_in(step) or 0),
        comes=Message("comes only later" if other else "never comes"),
        takes=Message(", which takes {}", Name(takes)) if takes else "",
    )
    python = includes(illegal.crashes_python, step.type) and not _another_takes_its_place(index, violation)
    node = includes(illegal.crashes_node, step.type)
    return Hit(
        sentences(message, vendor_crash_claim(call, python=python, node=node)),
        _evidence(call, violation),
        cause=f"{element.name} {violation.input}",
        severity="warning" if violation.minor else None,
    )


def _step_fields(name: str, step: Step) -> dict[str, object]:
    """Return the values by which a grammar's message refers to an event."""
    return {
        name: Name(step.type),
        f"{name}_item_type": short_name(step.item_type),
        f"{name}_status": Name(step.status),
        f"{name}_output_index": step.output_index,
    }


def _another_takes_its_place(index: StreamIndex, violation: Violation) -> bool:
    """The Python helper goes by position and not by id, so it may put an event into another element that fits."""
    target, step = violation.target, violation.step
    if violation.input is Input.OPENED_AS_OTHER:
        return step.output_index != target.head.output_index
    if violation.illegal.other is not Input.OPEN or violation.input is Input.OPEN_AGAIN:
        return False
    openers = [one for one in index.steps if one.type == target.element.opener and one.position < step.position]
    if target.element.level is Level.PART:
        openers = [one for one in openers if one.slot == step.slot]
    return len(openers) > (target.index_in(step) or 0)


def _missing(violation: Violation) -> str:
    element = violation.target.element
    return element.opener if violation.illegal.other is Input.OPEN else element.closer


def _evidence(call: Call, violation: Violation) -> tuple[Evidence, ...]:
    step, other, target = violation.step, violation.other, violation.target
    steps = (other, step) if other else (step,)
    match violation.input:
        case Input.INDEX_TAKEN | Input.INDEX_CHANGED | Input.INDEX_SKIPPED:
            return tuple(in_event(call, one, target.element.index_field, target.index_in(one)) for one in steps)
        case Input.OPENED_AS_OTHER | Input.CLOSED_AS_OTHER if other:
            return in_event(call, other, f"{target.element.name}.type", Name(other.item_type)), in_event(call, step)
        case _ if other:
            return in_event(call, other), in_event(call, step)
        case _:
            return missing_event(call, step.position, _missing(violation)), in_event(call, step)


_TABLE_RULES = [
    Rule(
        "stream-start-missing",
        "error",
        "server",
        title="The stream lacks its opening event",
        explanation="""A stream does not begin with `response.created`, or on Messages with `message_start`.

        The official stream helpers build the response from that event, and fail if any other comes first, even
        `keepalive`. A resumed stream starts in the middle, so it is not checked for this.""",
        fix="Begin every stream with its opening event.",
        fixes={
            "responses": "Open every stream with response.created.",
            "anthropic": "Open every stream with message_start.",
        },
        explains=("usage-missing:count",),  # message_start holds the input tokens
    ),
    Rule(
        "events-after-end",
        "error",
        "server",
        title="Events arrive after the response has ended",
        explanation="""Events follow the one that ended the response, or `[DONE]`.

        A client that stops at the terminal event loses them. One that reads on shows the text twice, or runs a tool
        twice.""",
        fix="Send each event once, and the terminal event last. Check whether two components, such as a gateway and "
        "its plugin, both write the stream.",
        explains=("final-output-differs",),
    ),
    Rule(
        "event-repeated",
        "error",
        "server",
        title="An event is sent twice",
        explanation="""An event that should come once comes twice.

        Clients that collect items from the events then hold a message twice, or run a tool twice.""",
        fix="Send each event once. Look for a gateway that makes its own events and also passes on the upstream's.",
        explains=("event-out-of-order", "stream-text-differs", "text-doubled"),
    ),
    Rule(
        "item-never-announced",
        "error",
        "server",
        title="Events arrive for an item not yet opened",
        explanation="""Events arrive for an item before its `response.output_item.added` or `content_block_start`.

        Clients have nowhere to put the deltas. It is only a warning if the whole item comes in
        `response.output_item.done`, with no earlier event.""",
        fix="Announce each item before any other event about it.",
        fixes={
            "responses": "Send response.output_item.added for each item before any other event about it.",
            "anthropic": "Send content_block_start for each block before any other event about it.",
        },
        explains=("part-never-announced", "output-index-wrong", "event-out-of-order"),
    ),
    Rule(
        "delta-for-wrong-item",
        "error",
        "server",
        title="A delta does not match its item's type",
        explanation="""A delta belongs to another type of item or part, as when a call's arguments come as text.

        Clients drop it, or show it to the user. It is only a warning if reasoning is streamed into another item, or if
        a part has the wrong type only in the event that closes it.""",
        fix="Stream each item or block with the events of its own type, under its own index.",
        fixes={
            "responses": "Stream each item with the events of its own type, under its own output_index and item_id."
        },
        root_cause=True,
        explains=("part-never-announced", "final-output-differs"),
    ),
    Rule(
        "part-never-announced",
        "error",
        "server",
        title="Text arrives for a part not yet opened",
        explanation="""Text arrives for a part that `response.content_part.added` has not announced.

        The stream helpers index into the item's content, and find nothing there. The same gap in a reasoning summary is
        a warning.""",
        fix="Announce each part before its text, and give the text events that part's index.",
        protocols=("responses",),
        root_cause=True,
        explains=("event-out-of-order",),
    ),
    Rule(
        "event-out-of-order",
        "error",
        "server",
        title="An event arrives after its item was closed",
        explanation="""An event arrives after the one that closed its text, part or item.

        A client that acts on a `.done` event misses what comes after it. If only the `.done` events are
        swapped, nothing is lost, and it is a warning. The events of different items may interleave.""",
        fix="Send all deltas of an item or block before the event that closes it.",
        fixes={"responses": "Send an item's events in order: .added, deltas, then .done for its text, part and item."},
        explains=("stream-text-differs",),
    ),
    Rule(
        "output-index-wrong",
        "error",
        "server",
        title="An item has the wrong index",
        explanation="""Two items share an `output_index`, or the index changes between the events of one item.

        Clients look up items by this index, so text and arguments are added to the wrong item. An index that only skips
        a number is a warning.""",
        fix="Give each item or block the next index, from 0, and keep it in all of its events.",
        fixes={"responses": "Give each item the next output_index, from 0, and keep it in all of that item's events."},
        root_cause=True,
        explains=("stream-id-changed", "event-repeated"),
    ),
]


@STREAM_RULES.table(_TABLE_RULES)
def _illegal_transitions(call: Call, index: StreamIndex) -> list[tuple[str, Hit]]:
    rules = _TABLE_RULES if index.violations else ()
    return [(rule.name, hit) for rule in rules for hit in worst_violation(call, index, rule.name)]


@STREAM_RULES.rule(
    "error",
    "server",
    title="The stream restarted in the middle",
    fix="Retry or fall back only before the first event is sent. After that, end the stream with an error event.",
    fixes={
        "responses": "Retry or fall back only before the first event is sent. After that, end the stream with "
        "response.failed."
    },
    root_cause=True,
    explains=("stream-id-changed", "final-output-differs", "text-doubled"),
)
def stream_restarted(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """A second `response.created` or `message_start` comes in the middle of the output.

    A gateway retried or fell back after it had passed events on, so the app gets the start of one answer and then the
    whole of another.
    """
    for hit in worst_violation(call, index, "stream-restarted"):
        new_id = Message("It has a different response id.") if id_change(index.steps) else ""
        yield replace(hit, message=sentences(hit.message, new_id))


def id_change(steps: tuple[Step, ...]) -> tuple[Step, Step] | None:
    """Return the first event with a response id, and the first with another."""
    named = [step for step in steps if step.response_id]
    return next(((named[0], step) for step in named if step.response_id != named[0].response_id), None)


@STREAM_RULES.rule(
    "error",
    "server",
    title="An item or part was never closed",
    fix="Close every item or block before the end.",
    fixes={"responses": "Close every text, part and item with its .done event before the end."},
    symptom_of=(Stage.STREAM,),
    explains=("sequence-broken",),
)
def closing_event_missing(call: Call, index: StreamIndex) -> list[Hit]:
    """The response completes while an item, part or text is still open.

    Agents such as Codex take messages and tool calls from `response.output_item.done` alone, so they lose any item that
    lacks it. Other missing `.done` events are warnings. A response that fails or is cut off may leave items open.
    """
    if not (index.violations and index.grammar and index.end):
        return []
    missing_by_item: dict[int | None, list[str]] = {}
    for violation in reversed(index.violations):  # the innermost first
        if violation.illegal.rule == "closing-event-missing":
            missing_by_item.setdefault(violation.target.item, []).append(_missing(violation))
    hits = []
    for item in index.items:
        if item.item not in missing_by_item or item.wire_type in index.grammar.unclosed_items:
            continue
        missing = list(dict.fromkeys(missing_by_item[item.item]))
        position = item.closed.position if item.closed else item.steps[-1].position + item.steps[-1].count
        hit = Hit(
            Message(
                "{} arrives, but the {} item never got {}.",
                Name(index.end.type),
                Name(item.wire_type or "output"),
                joined(" or ", map(Name, missing)),
            ),
            tuple(missing_event(call, position, name) for name in missing),
            cause=missing[-1],
        )
        if not item.closed and item.wire_type in index.grammar.essential_items:
            return [hit]
        hits.append(replace(hit, severity="warning"))
    return hits[:1]


@STREAM_RULES.rule(
    "warning",
    "server",
    title="Event sequence numbers are out of order",
    fix="Number the events from 0 in steps of 1, after any that a gateway adds or removes.",
    protocols=("responses",),
    symptom_of=(Stage.STREAM,),
)
def sequence_broken(call: Call, index: StreamIndex) -> Iterator[Hit]:
    """`sequence_number` does not start at 0 or after `starting_after`, or skips, repeats or runs backwards.

    Events were dropped, repeated or reordered on the way, or a gateway numbers them wrongly. Resuming a stream with
    `starting_after` relies on these numbers. If an event is out of place or text was lost, the rule for that fault
    reports it instead.
    """
    if any(violation.input is not Input.COMPLETE for violation in index.violations):
        return
    step, cause = index.steps[0], "start"
    resumed_after = _STARTING_AFTER.search(call.url)
    if found := sequence_break(index.steps):
        (step, message), cause = found, ""
    elif step.sequence and call.generates and index.grammar and step.type == index.grammar.response.opener:
        message = Message("sequence_number starts at {} in {}, not at 0.", step.sequence, Name(step.type))
    elif resumed_after and step.sequence not in (None, int(resumed_after[1]) + 1):
        cause = "resumed"
        message = Message(
            "The stream is resumed with starting_after {}, but its sequence_number starts at {}, so events are "
            "repeated or lost.",
            int(resumed_after[1]),
            step.sequence,
        )
    else:
        return
    number = in_event(call, step, "sequence_number", step.sequence)
    yield Hit(message, (at_url(call), number) if cause == "resumed" else (number,), cause)


def sequence_break(steps: tuple[Step, ...]) -> tuple[Step, Message] | None:
    """Return the first event whose `sequence_number` does not follow the one before, and a sentence about it."""
    numbered = [(step.sequence, step) for step in steps if step.sequence is not None]
    for (start, before), (number, step) in pairwise(numbered):
        last = start + before.count - 1
        # Events with no number of their own may still have used one up.
        if not last < number <= start + step.position - before.position:
            if number > last:
                fault = "a gap, so events were lost"
            else:
                fault = "a repeat in the events" if number == last else "the events were repeated or reordered"
            return step, Message(
                "sequence_number goes from {} to {} at {}: " + fault + ".", last, number, Name(step.type)
            )
    return None
