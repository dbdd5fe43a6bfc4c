"""What the stream readers share in making steps of events."""

from operator import attrgetter

from tapdiff.tap.model import ApiError, Step
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.errors import error_from, read_error
from tapdiff.tap.protocols.sse import DONE, Event

_form = attrgetter("type", "slot", "output_index", "part_index", "keys", "lacks", "event_name", "response_id", "name")


def unreadable_step(position: int, event: Event) -> Step:
    """Return the step for an event whose data is no JSON object."""
    if event.payload == DONE:
        return Step(DONE, position, kind="done", first_ms=event.ms, last_ms=event.ms)
    return Step("unreadable", position, kind="unreadable", first_ms=event.ms, last_ms=event.ms)


def type_of(event: Event, fields: wire.Object) -> str:
    """Return an event's type, from its data or else from its `event:` line."""
    return wire.text(fields.get("type")) or event.name or ("error" if fields.get("error") else "untyped")


def error_in(fields: wire.Object, position: int) -> ApiError:
    """Return the error of an error event, which holds it under `error` or is that object itself."""
    return read_error(fields, position=position) or error_from(fields, "", position)


def add_step(steps: list[Step], step: Step) -> None:
    """Append a step, or count it into the last one if it is the next delta of the same run."""
    last = steps[-1] if steps else None
    if last and step.carries_tokens and last.position + last.count == step.position and _form(last) == _form(step):
        last.count += 1
        last.last_ms = step.last_ms
    else:
        steps.append(step)
