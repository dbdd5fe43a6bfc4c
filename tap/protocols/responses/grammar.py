"""The order of Responses events.

response.created
    response.output_item.added
        response.content_part.added
            response.output_text.delta ...
            response.output_text.done
        response.content_part.done
    response.output_item.done
response.completed

Items may interleave. Arguments and reasoning text lie directly in their item.
"""

from dataclasses import replace

from tapdiff.tap.protocols.grammar import AFTER_END, Element, Grammar, Illegal, Input, Level, Move, State, Transitions
from tapdiff.tap.protocols.responses.events import EVENTS
from tapdiff.tap.protocols.sse import DONE

CREATED, COMPLETED = "response.created", "response.completed"
ITEM_ADDED, ITEM_DONE = "response.output_item.added", "response.output_item.done"

_TEXT_EVENTS = ("response.output_text.delta", "response.output_text.done")
_REASONING_DELTAS = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
# The events for which the Python SDK's helper looks up the item.
_PYTHON_LOOKS_UP = (*_TEXT_EVENTS, "response.content_part.added", "response.function_call_arguments.delta")

_NO_START = Illegal(
    "stream-start-missing",
    "The stream begins with {event}, and {other} {comes}.",
    Input.OPEN,
    to=State.STARTED,
    crashes_python=True,
    crashes_node=True,
)
_RESTARTED = Illegal(
    "stream-restarted",
    "The stream starts again in the middle of its output: a duplicate {event} comes.",
    Input.OPEN,
    stop=True,
)
_SENT_AGAIN = replace(AFTER_END, message="After {other}, the stream starts again with a duplicate {event}.")
_AFTER_MARKER = Illegal(
    "events-after-end",
    "{other} comes before {event}, and the SDKs stop reading at it.",
    Input.CLOSE,
    crashes_python=True,
)
_OPENED_TWICE = Illegal("event-repeated", "{event} is sent twice: the second is a duplicate.", Input.OPEN, minor=True)
_CLOSED_TWICE = replace(_OPENED_TWICE, other=Input.CLOSE)
_NO_ITEM = Illegal(
    "item-never-announced",
    "{event} arrives before its item is announced: {other} {comes}.",
    Input.OPEN,
    to=State.OPEN,
    crashes_python=_PYTHON_LOOKS_UP,
    crashes_node=True,
)
_NO_PART = Illegal(
    "part-never-announced",
    "{event} arrives for {index} before that part is announced: {other} {comes}.",
    Input.OPEN,
    to=State.OPEN,
    minor=("response.reasoning_summary_text.delta", "response.reasoning_summary_text.done"),
    crashes_python=_TEXT_EVENTS,
    crashes_node=True,
)
_LATE_DELTA = Illegal(
    "event-out-of-order",
    "{event} arrives out of order, after {other} has closed what it belongs to.",
    Input.CLOSE,
)
_LATE_EVENT = replace(_LATE_DELTA, minor=True)
_UNCLOSED = Illegal("closing-event-missing", "{event} arrives, but {other} never did.", Input.CLOSE)
_PART_RETYPED = "{other} gives a part the type {other_item_type}, but its deltas are {event}."

_MARKER: Transitions = {
    State.NEW: {Input.CLOSE: State.CLOSED},
    State.CLOSED: {Input.INNER: _AFTER_MARKER},
}
_RESPONSE: Transitions = {
    State.NEW: {
        Input.OPEN: State.STARTED,
        Input.ERROR: State.STARTED,
        Input.PROGRESS: _NO_START,
        Input.OTHER: _NO_START,
        Input.INNER: replace(_NO_START, to=State.OPEN),
        Input.CLOSE: replace(_NO_START, to=State.CLOSED),
    },
    State.STARTED: {Input.OPEN_AGAIN: _OPENED_TWICE, Input.INNER: State.OPEN, Input.CLOSE: State.CLOSED},
    State.OPEN: {Input.OPEN_AGAIN: _RESTARTED, Input.CLOSE: State.CLOSED},
    State.CLOSED: {
        Input.OPEN: AFTER_END,
        Input.OPEN_AGAIN: _SENT_AGAIN,
        Input.PROGRESS: AFTER_END,
        Input.INNER: AFTER_END,
        Input.CLOSE_AGAIN: AFTER_END,
    },
}
_ITEM: Transitions = {
    State.NEW: {
        Input.OPEN: State.OPEN,
        Input.PROGRESS: _NO_ITEM,
        Input.INNER: _NO_ITEM,
        Input.DELTA: _NO_ITEM,
        Input.CLOSE: replace(_NO_ITEM, to=State.CLOSED, minor=True, crashes_node=False),  # the item comes whole
    },
    State.OPEN: {Input.CLOSE: State.CLOSED, Input.COMPLETE: _UNCLOSED},
    State.CLOSED: {
        Input.OPEN: Illegal("item-never-announced", "{other} arrives before its {event}.", Input.CLOSE),
        Input.INNER: _LATE_EVENT,
        Input.DELTA: _LATE_DELTA,
    },
    State.ANY: {
        Input.OPEN_AGAIN: replace(_OPENED_TWICE, minor=False, crashes_python=True, crashes_node=True),
        Input.CLOSE_AGAIN: replace(_CLOSED_TWICE, minor=False),
        Input.INDEX_TAKEN: Illegal(
            "output-index-wrong",
            "Two items share {index} in {event}.",
            crashes_python=(ITEM_ADDED,),
            crashes_node=(ITEM_ADDED,),
        ),
        Input.INDEX_CHANGED: Illegal(
            "output-index-wrong",
            "An item has output_index {other_output_index} in {other}, but {index} in {event}.",
            crashes_node=True,
        ),
        Input.INDEX_SKIPPED: Illegal(
            "output-index-wrong", "{event} has {index}, which skips a number: items count from 0.", minor=True
        ),
        Input.OPENED_AS_OTHER: Illegal(
            "delta-for-wrong-item",
            "{event} arrives for a {other_item_type} item{takes}.",
            minor=_REASONING_DELTAS,
            crashes_python=_PYTHON_LOOKS_UP,
            crashes_node=True,
        ),
    },
}
_PART: Transitions = {
    State.NEW: {Input.OPEN: State.OPEN, Input.INNER: _NO_PART, Input.DELTA: _NO_PART, Input.CLOSE: State.CLOSED},
    State.OPEN: {Input.CLOSE: State.CLOSED, Input.COMPLETE: _UNCLOSED},
    State.CLOSED: {Input.OPEN: _LATE_EVENT, Input.INNER: _LATE_EVENT, Input.DELTA: _LATE_DELTA},
    State.ANY: {
        Input.OPEN_AGAIN: _OPENED_TWICE,
        Input.CLOSE_AGAIN: _CLOSED_TWICE,
        Input.INDEX_SKIPPED: Illegal(
            "part-never-announced",
            "{event} has {index}, which skips a number: parts count from 0 in each item.",
            minor=("response.reasoning_summary_part.added",),
            crashes_node=True,
        ),
        Input.OPENED_AS_OTHER: Illegal("delta-for-wrong-item", _PART_RETYPED, crashes_python=True, crashes_node=True),
        Input.CLOSED_AS_OTHER: Illegal("delta-for-wrong-item", _PART_RETYPED, minor=True),
    },
}
_TEXT: Transitions = {
    State.NEW: {Input.DELTA: State.OPEN, Input.CLOSE: State.CLOSED},
    State.OPEN: {Input.CLOSE: State.CLOSED, Input.COMPLETE: _UNCLOSED},
    State.CLOSED: {Input.DELTA: _LATE_DELTA, Input.CLOSE_AGAIN: _CLOSED_TWICE},
}

_STREAM_ELEMENT = Element("stream", Level.STREAM, _MARKER, closer=DONE)
_RESPONSE_ELEMENT = Element("response", Level.STREAM, _RESPONSE, CREATED, COMPLETED)
_ITEM_ELEMENT = Element(
    "item",
    Level.ITEM,
    _ITEM,
    ITEM_ADDED,
    ITEM_DONE,
    "output_index",
    delta_types={
        "response.output_text.delta": ("message",),
        "response.function_call_arguments.delta": ("function_call",),
        "response.custom_tool_call_input.delta": ("custom_tool_call",),
        **dict.fromkeys(_REASONING_DELTAS, ("reasoning",)),
    },
)
_CONTENT_PART = Element(
    "part",
    Level.PART,
    _PART,
    "response.content_part.added",
    "response.content_part.done",
    "content_index",
    delta_types={"response.output_text.delta": ("output_text",)},
)
_SUMMARY_PART = Element(
    "summary part",
    Level.PART,
    _PART,
    "response.reasoning_summary_part.added",
    "response.reasoning_summary_part.done",
    "summary_index",
)
# The part that an event is about or lies in, by the event's type without its last word.
_PARTS = {
    "response.content_part": _CONTENT_PART,
    "response.output_text": _CONTENT_PART,
    "response.refusal": _CONTENT_PART,
    "response.reasoning_summary_part": _SUMMARY_PART,
    "response.reasoning_summary_text": _SUMMARY_PART,
}
_TEXTS = {
    name.removesuffix(".done"): Element("text", Level.PART, _TEXT, closer=name)
    for name, kind in EVENTS.items()
    if kind.role == "done"
}


def _moves(event_type: str) -> tuple[Move, ...]:
    """Return what an event means to each element that it lies in."""
    stem, role = event_type.rpartition(".")[0], EVENTS[event_type].role
    in_response = Move(_RESPONSE_ELEMENT, Input.INNER)
    match role:
        case "open":
            return (Move(_RESPONSE_ELEMENT, Input.OPEN if event_type == CREATED else Input.PROGRESS),)
        case "end":
            return Move(_RESPONSE_ELEMENT, Input.CLOSE), Move(_STREAM_ELEMENT, Input.INNER)
        case "item_added" | "item_done":
            return in_response, Move(_ITEM_ELEMENT, Input.OPEN if role == "item_added" else Input.CLOSE)
        case "progress":
            return in_response, Move(_ITEM_ELEMENT, Input.PROGRESS)
        case "part_added" | "part_done":
            own = Move(_PARTS[stem], Input.OPEN if role == "part_added" else Input.CLOSE)
            return in_response, Move(_ITEM_ELEMENT, Input.INNER), own
        case "delta" | "done":
            outer, inner = (Input.DELTA, Input.DELTA) if role == "delta" else (Input.INNER, Input.CLOSE)
            in_part = [Move(_PARTS[stem], outer)] if stem in _PARTS else []
            return in_response, Move(_ITEM_ELEMENT, outer), *in_part, Move(_TEXTS[stem], inner)


GRAMMAR = Grammar(
    events={
        **{event_type: _moves(event_type) for event_type in EVENTS},
        "error": (Move(_RESPONSE_ELEMENT, Input.ERROR),),
        DONE: (Move(_RESPONSE_ELEMENT, Input.OTHER), Move(_STREAM_ELEMENT, Input.CLOSE)),
        "unreadable": (),
    },
    other_events=(Move(_RESPONSE_ELEMENT, Input.OTHER),),
    response=_RESPONSE_ELEMENT,
    item=_ITEM_ELEMENT,
    completed_by=COMPLETED,
    essential_items=("message", "function_call", "custom_tool_call"),
    unclosed_items=("mcp_list_tools",),  # OpenAI closes only the last of several
)
