"""The order of Gemini chunks: each candidate has its parts, and then its `finishReason`. Nothing marks the end."""

from tapdiff.tap.model import StepKind
from tapdiff.tap.protocols.grammar import Element, Grammar, Illegal, Input, Level, Move, State, Transitions

FINISH = "finishReason"
PART_STEPS: dict[str, StepKind] = {
    "text": "text",
    "thought": "reasoning",
    "functionCall": "arguments",
    "part": "other_delta",
}

_CANDIDATE: Transitions = {
    State.NEW: {Input.CLOSE: State.CLOSED},
    State.CLOSED: {
        Input.DELTA: Illegal(
            "events-after-end",
            "A chunk with {event} arrives after its candidate's {other}.",
            Input.CLOSE,
            minor=True,
        ),
    },
}
_CANDIDATE_ELEMENT = Element("candidate", Level.ITEM, _CANDIDATE, closer=FINISH)

GRAMMAR = Grammar(
    events={
        **dict.fromkeys(PART_STEPS, (Move(_CANDIDATE_ELEMENT, Input.DELTA),)),
        FINISH: (Move(_CANDIDATE_ELEMENT, Input.CLOSE),),
    },
    other_events=(),
    response=Element("stream", Level.STREAM, {}),
    item=_CANDIDATE_ELEMENT,
)
