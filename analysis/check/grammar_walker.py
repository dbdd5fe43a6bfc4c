"""Runs a stream's events through a protocol's grammar, and returns the transitions that are illegal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.tap.model import Step
from tapdiff.tap.protocols.grammar import Element, Grammar, Illegal, Input, Level, State, includes

_ORDER_FIELDS = ("type", "slot", "output_index", "part_index", "item_type")  # all that the walker reads of a step
_order_fields = attrgetter(*_ORDER_FIELDS)
_MOST_CACHED_STEPS = 64  # about ten items; a longer order seldom comes twice, and would only fill memory


@dataclass(slots=True, eq=False)
class StreamedElement:
    """One response, item, part or text, with the events that it has had."""

    element: Element
    item: int | None  # the item that it is or lies in
    state: State = State.NEW
    midway: bool = False  # earlier events about it may have come before the stream was resumed
    steps: list[Step] = field(default_factory=list)
    opened: Step | None = None
    closed: Step | None = None

    def add(self, step: Step, given: Input | None) -> None:
        self.steps.append(step)
        if given is Input.OPEN:
            self.opened = self.opened or step
        elif given is Input.CLOSE:
            self.closed = self.closed or step

    @property
    def head(self) -> Step:
        """The event that describes it best."""
        return self.opened or self.closed or self.steps[0]

    @property
    def wire_type(self) -> str | None:
        return self.head.item_type if self.opened or self.closed else None

    def index_in(self, step: Step) -> int | None:
        return step.part_index if self.element.level is Level.PART else step.output_index


@dataclass(frozen=True, slots=True)
class Violation:
    illegal: Illegal
    target: StreamedElement
    input: Input
    step: Step
    conflict: Step | None  # the other event, where the table does not name it by its input

    @property
    def minor(self) -> bool:
        return includes(self.illegal.minor, self.step.type)

    @property
    def other(self) -> Step | None:
        if self.illegal.other is None:
            return self.conflict
        return self.target.opened if self.illegal.other is Input.OPEN else self.target.closed


def find_violations(grammar: Grammar, steps: Sequence[Step], *, resumed: bool = False) -> list[Violation]:
    if len(steps) <= _MOST_CACHED_STEPS and _is_legal(grammar, tuple(map(_order_fields, steps)), resumed):
        return []
    return _Walker(grammar, resumed).walk(steps)


@capture_cache(maxsize=256)
def _is_legal(grammar: Grammar, order: tuple[tuple[Any, ...], ...], resumed: bool) -> bool:
    """A run of deltas is one step, so the thousands of streams in a capture have only a few orders among them."""
    steps = [Step(position=0, **dict(zip(_ORDER_FIELDS, values, strict=True))) for values in order]
    return not _Walker(grammar, resumed).walk(steps)


class _Walker:
    def __init__(self, grammar: Grammar, resumed: bool) -> None:
        self._grammar = grammar
        self._resumed = resumed
        self._elements: dict[tuple[Element, int | None, int | None], StreamedElement] = {}
        self._latest_part: dict[int, int] = {}  # by item
        self._violations: list[Violation] = []

    def walk(self, steps: Sequence[Step]) -> list[Violation]:
        """Feed each event to the elements that it lies in, and then check each element as a whole."""
        read_all = all(map(self._take, steps))
        response = self._elements.get((self._grammar.response, None, None))
        end = response.closed if response and read_all else None
        siblings: dict[tuple[Element, int | None], list[StreamedElement]] = {}
        for target in self._elements.values():
            element = target.element
            if end and end.type == self._grammar.completed_by:
                self._feed(target, Input.COMPLETE, end)
            self._check_type(target)
            if element.index_field:
                siblings.setdefault((element, target.item if element.level is Level.PART else None), []).append(target)
        for group in siblings.values():
            self._check_indexes(group)
        return self._violations

    def _take(self, step: Step) -> bool:
        """Feed one event, and return whether the walk goes on."""
        midway = self._resumed
        for element, given in self._grammar.events.get(step.type, self._grammar.other_events):
            target = self._find(element, given, step, midway)
            if given is Input.OPEN and target.opened:
                given = Input.OPEN_AGAIN
            elif given is Input.CLOSE and target.closed:
                given = Input.CLOSE_AGAIN
            target.add(step, given)
            if (illegal := self._feed(target, given, step)) and illegal.stop:
                return False
            midway = midway and not target.opened
        return True

    def _find(self, element: Element, given: Input, step: Step, midway: bool) -> StreamedElement:
        item = part = None
        if element.level is not Level.STREAM:
            item = (step.output_index or 0) if step.slot is None else step.slot
            if element.level is Level.PART:
                part = self._latest_part[item] = self._part_number(element, given, step, item)
        state = State.OPEN if midway and element.opener and given is not Input.OPEN else State.NEW
        return self._elements.setdefault((element, item, part), StreamedElement(element, item, state, midway))

    def _part_number(self, element: Element, given: Input, step: Step, item: int) -> int:
        """An event with no index is about the item's latest part, or opens the next."""
        if step.part_index is not None:
            return step.part_index
        latest = self._latest_part.get(item, 0)
        return latest + 1 if given is Input.OPEN and (element, item, latest) in self._elements else latest

    def _feed(self, target: StreamedElement, given: Input, step: Step, conflict: Step | None = None) -> Illegal | None:
        transition = target.element.transition(target.state, given)
        if isinstance(transition, State):
            target.state = transition
            return None
        self._violations.append(Violation(transition, target, given, step, conflict))
        target.state = transition.to or target.state
        return transition

    def _check_type(self, target: StreamedElement) -> None:
        for step in target.steps:
            needed = target.element.delta_types.get(step.type)
            for typed, given in ((target.opened, Input.OPENED_AS_OTHER), (target.closed, Input.CLOSED_AS_OTHER)):
                if needed and typed and typed.item_type not in (None, *needed):
                    self._feed(target, given, step, typed)

    def _check_indexes(self, siblings: list[StreamedElement]) -> None:
        owners: dict[int, Step] = {}
        for target in siblings:
            head = target.head
            if (index := target.index_in(head)) is None:
                continue
            if (owner := owners.setdefault(index, head)) is not head:
                self._feed(target, Input.INDEX_TAKEN, head, owner)
            for step in target.steps:
                if target.index_in(step) not in (None, index):
                    self._feed(target, Input.INDEX_CHANGED, step, head)
            if index >= len(siblings) and not target.midway:
                self._feed(target, Input.INDEX_SKIPPED, head)
