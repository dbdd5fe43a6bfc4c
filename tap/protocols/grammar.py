"""The types in which a protocol writes down the order of its stream events.

A stream opens and closes *elements*: the response, its items, their parts and their texts. Each one has a state, and
each event is an input to every element that it lies in. An element's table gives, for a state and an input, either the
next state or the rule that the event breaks. An input that the table does not list is legal and changes nothing.

`analysis/check/grammar_walker.py` runs these tables, and knows no event by name.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple


class State(StrEnum):
    NEW = auto()
    STARTED = auto()  # opened, with no output yet
    OPEN = auto()
    CLOSED = auto()
    ANY = auto()  # in a table: the inputs that the state's own row does not list


class Input(StrEnum):
    OPEN = auto()
    CLOSE = auto()
    DELTA = auto()  # a piece of content
    INNER = auto()  # an element inside this one opens or closes
    PROGRESS = auto()  # a status, with no content
    ERROR = auto()
    OTHER = auto()

    # The walker works out the rest.
    OPEN_AGAIN = auto()
    CLOSE_AGAIN = auto()
    COMPLETE = auto()  # the whole response completes
    INDEX_TAKEN = auto()  # an earlier element has the same index
    INDEX_CHANGED = auto()  # an event has another index than the element's first
    INDEX_SKIPPED = auto()  # the index is higher than the number of elements allows
    OPENED_AS_OTHER = auto()  # a delta does not fit the type that the element was opened with
    CLOSED_AS_OTHER = auto()


class Level(StrEnum):
    """What there is one such element for."""

    STREAM = auto()
    ITEM = auto()
    PART = auto()


type Events = bool | tuple[str, ...]  # all events, none, or those of these types


@dataclass(frozen=True, slots=True)
class Illegal:
    """A transition that breaks a rule of `check`.

    In `message`, {event} is the offending event's type, and {index} its index with the field's name. {other} is the
    type of the event that it conflicts with, and {comes} says whether that one comes late or never. Each of the two
    also has {…_item_type}, {…_status} and {…_output_index}. {takes} names the delta that the element's type calls for.
    """

    rule: str
    message: str
    other: Input | None = None  # the input of the event that it conflicts with, or that is missing
    to: State | None = None  # the state to go on in, so that one fault is reported once
    stop: bool = False  # the rest of the stream is no part of the response
    minor: Events = False  # a warning, as nothing is lost
    crashes_python: Events = False  # the stream helper of the official SDK raises
    crashes_node: Events = False


AFTER_END = Illegal(
    "events-after-end",
    "After {other}, the stream sends more events, the first being {event}.",
    Input.CLOSE,
    stop=True,
)

type Transitions = Mapping[State, Mapping[Input, State | Illegal]]


@dataclass(frozen=True, eq=False)
class Element:
    name: str
    level: Level
    table: Transitions
    opener: str = ""  # the type of the event that opens it
    closer: str = ""
    index_field: str = ""  # where its events number it, from 0
    delta_types: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the types that it may have, by delta

    def delta_for(self, wire_type: str | None) -> str | None:
        """Return the delta event that an element of this type takes."""
        return next((event for event, needed in self.delta_types.items() if wire_type in needed), None)

    def transition(self, state: State, given: Input) -> State | Illegal:
        return self.table.get(state, {}).get(given) or self.table.get(State.ANY, {}).get(given) or state


class Move(NamedTuple):
    element: Element
    input: Input


@dataclass(frozen=True, eq=False)
class Grammar:
    events: Mapping[str, tuple[Move, ...]]  # by event type, from the outermost element inwards
    other_events: tuple[Move, ...]
    response: Element  # closing it ends the stream
    item: Element
    completed_by: str = ""  # the event by which every element must be closed
    essential_items: tuple[str, ...] = ()  # types of item that an app cannot do without
    unclosed_items: tuple[str, ...] = ()  # types of item that the provider itself leaves open


def includes(events: Events, event_type: str) -> bool:
    return events if isinstance(events, bool) else event_type in events
