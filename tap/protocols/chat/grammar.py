"""The order of Chat chunks: each choice has its role, its deltas and its `finish_reason`, and `[DONE]` comes last."""

from tapdiff.tap.protocols.chat.stream import TOKEN_STEPS
from tapdiff.tap.protocols.grammar import Element, Grammar, Illegal, Input, Level, Move, State, Transitions
from tapdiff.tap.protocols.sse import DONE

_AFTER_END = "A chunk with {event} arrives after {other}, where clients stop reading."

_STREAM: Transitions = {
    State.NEW: {Input.CLOSE: State.CLOSED},
    State.CLOSED: {
        Input.INNER: Illegal("chunks-after-end", _AFTER_END, Input.CLOSE, stop=True),
        Input.CLOSE_AGAIN: Illegal(
            "chunks-after-end", "{event} is sent twice: the second is a duplicate.", Input.CLOSE, minor=True
        ),
    },
}
_CHOICE: Transitions = {
    State.NEW: {Input.CLOSE: State.CLOSED},
    State.CLOSED: {
        Input.DELTA: Illegal("chunks-after-end", _AFTER_END, Input.CLOSE),
        Input.CLOSE_AGAIN: Illegal(
            "finish-reason-repeated",
            "One choice has finish_reason twice: {other_status}, then {event_status}.",
            Input.CLOSE,
        ),
    },
    State.ANY: {
        Input.OPEN_AGAIN: Illegal(
            "role-repeated",
            "delta.role is repeated in later chunks. The Python SDK's stream helper joins them into a role such as "
            "assistantassistant.",
            Input.OPEN,
        ),
    },
}

_STREAM_ELEMENT = Element("stream", Level.STREAM, _STREAM, closer=DONE)
_CHOICE_ELEMENT = Element("choice", Level.ITEM, _CHOICE, "delta.role", "finish_reason")
_IN_STREAM = Move(_STREAM_ELEMENT, Input.INNER)

GRAMMAR = Grammar(
    events={
        "delta.role": (_IN_STREAM, Move(_CHOICE_ELEMENT, Input.OPEN)),
        **dict.fromkeys(TOKEN_STEPS, (_IN_STREAM, Move(_CHOICE_ELEMENT, Input.DELTA))),
        "finish_reason": (_IN_STREAM, Move(_CHOICE_ELEMENT, Input.CLOSE)),
        DONE: (Move(_STREAM_ELEMENT, Input.CLOSE),),
        "chunk": (),  # one that carries nothing
        "unreadable": (),
    },
    other_events=(_IN_STREAM,),
    response=_STREAM_ELEMENT,
    item=_CHOICE_ELEMENT,
)
