"""The order of Messages events.

message_start
    content_block_start
        text_delta, input_json_delta, thinking_delta or signature_delta ...
    content_block_stop
message_delta
message_stop

`ping` may come anywhere, and `error` ends a stream at any point. There may be several `message_delta`s.
"""

from dataclasses import replace

from tapdiff.tap.protocols.grammar import AFTER_END, Element, Grammar, Illegal, Input, Level, Move, State, Transitions

START, STOP = "message_start", "message_stop"
BLOCK_START, BLOCK_STOP = "content_block_start", "content_block_stop"

_DELTA_TYPES = {
    "text_delta": ("text",),
    "citations_delta": ("text",),
    "input_json_delta": ("tool_use", "server_tool_use", "mcp_tool_use"),
    "thinking_delta": ("thinking",),
    "signature_delta": ("thinking",),
}

_NO_START = Illegal(
    "stream-start-missing",
    "The stream begins with {event}, and {other} {comes}.",
    Input.OPEN,
    to=State.OPEN,
    crashes_python=True,
)
_OPENED_TWICE = Illegal("event-repeated", "{event} is sent twice: the second is a duplicate.", Input.OPEN)
_NO_BLOCK = Illegal(
    "item-never-announced",
    "{event} arrives for {index} before that block is announced: {other} {comes}.",
    Input.OPEN,
    to=State.OPEN,
    crashes_python=True,
)

_MESSAGE: Transitions = {
    State.NEW: {
        Input.OPEN: State.STARTED,
        Input.INNER: _NO_START,
        Input.PROGRESS: _NO_START,
        Input.CLOSE: replace(_NO_START, to=State.CLOSED),
    },
    State.STARTED: {
        Input.OPEN_AGAIN: replace(_OPENED_TWICE, minor=True),
        Input.INNER: State.OPEN,
        Input.CLOSE: State.CLOSED,
    },
    State.OPEN: {
        Input.OPEN_AGAIN: Illegal(
            "stream-restarted",
            "The stream starts again in the middle of its output: a duplicate {event} comes.",
            Input.OPEN,
            stop=True,
        ),
        Input.CLOSE: State.CLOSED,
    },
    State.CLOSED: {
        **dict.fromkeys((Input.OPEN, Input.OPEN_AGAIN, Input.INNER, Input.PROGRESS), AFTER_END),
        Input.CLOSE_AGAIN: replace(_OPENED_TWICE, other=Input.CLOSE, minor=True),
    },
}
_BLOCK: Transitions = {
    State.NEW: {Input.OPEN: State.OPEN, Input.DELTA: _NO_BLOCK, Input.CLOSE: replace(_NO_BLOCK, to=State.CLOSED)},
    State.OPEN: {
        Input.CLOSE: State.CLOSED,
        Input.COMPLETE: Illegal("closing-event-missing", "{event} arrives, but {other} never did.", Input.CLOSE),
    },
    State.CLOSED: {
        Input.DELTA: Illegal(
            "event-out-of-order",
            "{event} arrives out of order, after {other} has closed its block.",
            Input.CLOSE,
        ),
    },
    State.ANY: {
        Input.OPEN_AGAIN: _OPENED_TWICE,
        Input.CLOSE_AGAIN: replace(_OPENED_TWICE, other=Input.CLOSE),
        Input.INDEX_TAKEN: Illegal("output-index-wrong", "Two content blocks share {index} in {event}."),
        Input.INDEX_SKIPPED: Illegal(
            "output-index-wrong",
            "{event} has {index}, which skips a number: blocks count from 0.",
            crashes_python=True,
        ),
        Input.OPENED_AS_OTHER: Illegal("delta-for-wrong-item", "{event} arrives for a {other_item_type} block{takes}."),
    },
}

_MESSAGE_ELEMENT = Element("message", Level.STREAM, _MESSAGE, START, STOP)
_BLOCK_ELEMENT = Element("content_block", Level.ITEM, _BLOCK, BLOCK_START, BLOCK_STOP, "index", _DELTA_TYPES)
_IN_MESSAGE = Move(_MESSAGE_ELEMENT, Input.INNER)

GRAMMAR = Grammar(
    events={
        START: (Move(_MESSAGE_ELEMENT, Input.OPEN),),
        BLOCK_START: (_IN_MESSAGE, Move(_BLOCK_ELEMENT, Input.OPEN)),
        **dict.fromkeys(_DELTA_TYPES, (_IN_MESSAGE, Move(_BLOCK_ELEMENT, Input.DELTA))),
        BLOCK_STOP: (_IN_MESSAGE, Move(_BLOCK_ELEMENT, Input.CLOSE)),
        "message_delta": (Move(_MESSAGE_ELEMENT, Input.PROGRESS),),
        STOP: (Move(_MESSAGE_ELEMENT, Input.CLOSE),),
    },
    other_events=(),
    response=_MESSAGE_ELEMENT,
    item=_BLOCK_ELEMENT,
    completed_by=STOP,
    essential_items=("text", "tool_use"),
)
