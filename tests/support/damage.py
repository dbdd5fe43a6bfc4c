"""Hypothesis strategies that damage healthy traffic."""

import json

from hypothesis import strategies as st

_WORDS = [
    "",
    "message",
    "function_call",
    "reasoning",
    "error",
    "completed",
    "response.completed",
    "tool",
    "\ufffd",
    "{",
]
_LEAVES = st.sampled_from([None, True, False, 0, 1, -1, 7, 2**70, 10**400, 0.5, *_WORDS])
JSON_VALUES = st.recursive(
    _LEAVES,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "id", "name", "error"]), inner)
    ),
    max_leaves=3,
)


def slots(value):
    """Every place in a JSON value, as its container and key."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [slot for key in keys for slot in [(value, key), *slots(value[key])]]


@st.composite
def damaged(draw, value):
    """With a few of its members, at any depth, removed or replaced."""
    value = json.loads(json.dumps(value))
    for _ in range(draw(st.integers(0, 3))):
        if places := slots(value):
            container, key = places[draw(st.integers(0, len(places) - 1))]
            if draw(st.booleans()):
                del container[key]
            else:
                container[key] = draw(JSON_VALUES)
    return value


@st.composite
def disordered(draw, events, most=3):
    """With a few events dropped, repeated or moved."""
    events = list(events)
    for _ in range(draw(st.integers(0, most))):
        if events:
            place = draw(st.integers(0, len(events) - 1))
            event, action = events[place], draw(st.sampled_from(["drop", "repeat", "move"]))
            if action != "repeat":
                del events[place]
            if action != "drop":
                events.insert(draw(st.integers(0, len(events))), event)
    return events


@st.composite
def torn(draw, body):
    """With a stretch of its bytes replaced."""
    start = draw(st.integers(0, len(body)))
    end = draw(st.sampled_from([start, start + 1, start + 40, len(body)]))
    return body[:start] + draw(st.sampled_from([b"", b"\n", b"\n\n", b"\xff", b'"', b"data: "])) + body[end:]
