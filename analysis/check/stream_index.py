"""A stream as the rules see it: where its answer ends, its events by item, and those that break the grammar."""

from tapdiff.analysis.check.grammar_walker import StreamedElement, Violation, find_violations
from tapdiff.tap.model import Call, Step, Stream
from tapdiff.tap.protocols.grammar import Element, Grammar, Input
from tapdiff.tap.protocols.registry import response_adapter


class StreamIndex:
    """A protocol without a grammar has no items and no violations."""

    def __init__(self, call: Call, stream: Stream) -> None:
        self.stream = stream
        self.grammar = grammar = response_adapter(call).grammar
        kinds = [step.kind for step in stream.steps]
        # Up to and with the first event that ends the answer.
        self.steps = stream.steps[: kinds.index("end") + 1] if "end" in kinds else stream.steps
        self.end = self.steps[-1] if "end" in kinds else None
        self.resumed = False
        self.items: list[StreamedElement] = []
        self.violations: list[Violation] = []
        if grammar:
            self.resumed = _starts_midway(call, stream.steps[0], grammar)
            self.items = _by_item(self.steps, grammar.item)
            # A WebSocket carries messages of its own between the response's events.
            walked = [step for step in stream.steps if step.type in grammar.events] if call.socket else stream.steps
            self.violations = find_violations(grammar, walked, resumed=self.resumed)


def _starts_midway(call: Call, first: Step, grammar: Grammar) -> bool:
    """A resumed stream does, and so may an excerpt that was pasted without its request."""
    if grammar.response.opener in ("", first.type):
        return False
    return call.operation == "retrieve" or (not call.url and (first.sequence or 0) > 1)


def _by_item(steps: tuple[Step, ...], element: Element) -> list[StreamedElement]:
    inputs = {element.opener: Input.OPEN, element.closer: Input.CLOSE}
    items: dict[int, StreamedElement] = {}
    for step in steps:
        if step.slot is not None:
            item = items.get(step.slot) or items.setdefault(step.slot, StreamedElement(element, step.slot))
            item.add(step, inputs.get(step.type))
    return list(items.values())
