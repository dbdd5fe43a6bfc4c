"""Runs a stream through its protocol's grammar, which sorts the events by item and finds those that are illegal."""

from dataclasses import dataclass, field

from tapdiff.tap.model import Call, Step, Stream
from tapdiff.tap.protocols.grammar import Element, Grammar, Illegal, Input, Level, State, includes
from tapdiff.tap.protocols.registry import response_adapter

_AGAIN = {Input.OPEN: Input.OPEN_AGAIN, Input.CLOSE: Input.CLOSE_AGAIN}
_TYPED_BY = {Input.OPEN: Input.OPENED_AS_OTHER, Input.CLOSE: Input.CLOSED_AS_OTHER}


@dataclass(slots=True, eq=False)
class StreamedElement:
    """One response, item, part or text, with the events that it has had."""

    element: Element
    item: int | None  # the item that it is or lies in
    state: State
    midway: bool  # earlier events about it may have come before the stream was resumed
    steps: list[Step] = field(default_factory=list)
    first: dict[Input, Step] = field(default_factory=dict)  # the first event with each input

    @property
    def opened(self) -> Step | None:
        return self.first.get(Input.OPEN)

    @property
    def closed(self) -> Step | None:
        return self.first.get(Input.CLOSE)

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
    """An illegal transition that a stream made."""

    illegal: Illegal
    target: StreamedElement
    input: Input
    step: Step
    conflict: Step | None = None  # the other event, where the table does not name it by its input

    @property
    def minor(self) -> bool:
        return includes(self.illegal.minor, self.step.type)

    @property
    def other(self) -> Step | None:
        return self.target.first.get(self.illegal.other) if self.illegal.other else self.conflict


class StreamIndex:
    """A stream as the rules see it. A protocol without a grammar has no items and no violations."""

    def __init__(self, call: Call, stream: Stream) -> None:
        self.stream = stream
        self.grammar = response_adapter(call).grammar
        length = next((count for count, step in enumerate(stream.steps, 1) if step.kind == "end"), None)
        self.steps = stream.steps[:length]  # up to and with the first event that ends the answer
        self.end = None if length is None else self.steps[-1]
        self.resumed = False
        self.items: list[StreamedElement] = []
        self.violations: list[Violation] = []
        if self.grammar:
            self.resumed = _starts_midway(call, stream.steps[0], self.grammar)
            walker = _Walker(self.grammar, self.resumed)
            walker.walk(stream.steps, skip_unknown=call.socket is not None)
            self.items = [one for one in walker.elements.values() if one.element is self.grammar.item]
            self.violations = walker.violations


def _starts_midway(call: Call, first: Step, grammar: Grammar) -> bool:
    """A resumed stream does, and so may an excerpt that was pasted without its request."""
    if grammar.response.opener in ("", first.type):
        return False
    return call.operation == "retrieve" or (not call.url and (first.sequence or 0) > 1)


class _Walker:
    def __init__(self, grammar: Grammar, resumed: bool) -> None:
        self.elements: dict[tuple[Element, int | None, int | None], StreamedElement] = {}
        self.violations: list[Violation] = []
        self._grammar = grammar
        self._resumed = resumed
        self._latest_part: dict[int, int] = {}  # by item
        self._stopped = False

    def walk(self, steps: tuple[Step, ...], *, skip_unknown: bool) -> None:
        """Feed each event to the elements that it lies in, and then check each element as a whole."""
        events, unknown = self._grammar.events, () if skip_unknown else self._grammar.other_events
        for step in steps:
            midway = self._resumed
            for element, given in events.get(step.type, unknown):
                target = self._find(element, given, step, midway)
                repeated = target.first.setdefault(given, step) is not step
                target.steps.append(step)
                self._feed(target, _AGAIN.get(given, given) if repeated else given, step)
                if self._stopped:
                    break
                midway = midway and not target.opened
            if self._stopped:
                break
        self._check_elements()

    def _find(self, element: Element, given: Input, step: Step, midway: bool) -> StreamedElement:
        item = part = None
        if element.level is not Level.STREAM:
            item = step.output_index or 0 if step.slot is None else step.slot
            if element.level is Level.PART:
                part = self._latest_part[item] = self._part_number(element, given, step, item)
        found = self.elements.get((element, item, part))
        if found is None:
            state = State.OPEN if midway and element.opener and given is not Input.OPEN else State.NEW
            found = self.elements[element, item, part] = StreamedElement(element, item, state, midway)
        return found

    def _part_number(self, element: Element, given: Input, step: Step, item: int) -> int:
        """An event with no index is about the item's latest part, or opens the next."""
        if step.part_index is not None:
            return step.part_index
        latest = self._latest_part.get(item, 0)
        return latest + 1 if given is Input.OPEN and (element, item, latest) in self.elements else latest

    def _feed(self, target: StreamedElement, given: Input, step: Step, conflict: Step | None = None) -> None:
        transition = target.element.transitions.get((target.state, given))
        if isinstance(transition, Illegal):
            self.violations.append(Violation(transition, target, given, step, conflict))
            self._stopped = self._stopped or transition.stop
            transition = transition.to
        target.state = transition or target.state

    def _check_elements(self) -> None:
        response = self.elements.get((self._grammar.response, None, None))
        end = response.closed if response and not self._stopped else None
        siblings: dict[tuple[Element, int | None], list[StreamedElement]] = {}
        for target in self.elements.values():
            element = target.element
            if end and end.type == self._grammar.completed_by:
                self._feed(target, Input.COMPLETE, end)
            if element.delta_types:
                self._check_type(target)
            if element.index_field:
                siblings.setdefault((element, target.item if element.level is Level.PART else None), []).append(target)
        for group in siblings.values():
            self._check_indexes(group)

    def _check_type(self, target: StreamedElement) -> None:
        for step in target.steps:
            if needed := target.element.delta_types.get(step.type):
                for given, mismatch in _TYPED_BY.items():
                    if (typed := target.first.get(given)) and typed.item_type not in (None, needed):
                        self._feed(target, mismatch, step, typed)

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
