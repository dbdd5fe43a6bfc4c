"""What the stream readers share in making steps of events."""

from operator import attrgetter

from tapdiff.tap.model import Step
from tapdiff.tap.protocols.sse import DONE, Event

_form = attrgetter("type", "slot", "output_index", "part_index", "keys", "lacks", "event_name", "response_id", "name")


def unreadable_step(position: int, event: Event) -> Step:
    """Return the step for an event whose data is no JSON object."""
    if event.payload == DONE:
        return Step(DONE, position, kind="done", first_ms=event.ms, last_ms=event.ms)
    return Step("unreadable", position, kind="unreadable", first_ms=event.ms, last_ms=event.ms)


def add_step(steps: list[Step], step: Step) -> None:
    """Append a step, or count it into the last one if it is the next delta of the same run."""
    last = steps[-1] if steps else None
    if last and step.carries_tokens and last.position + last.count == step.position and _form(last) == _form(step):
        last.count += 1
        last.last_ms = step.last_ms
    else:
        steps.append(step)
