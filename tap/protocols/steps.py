"""What the stream readers share in making steps of events."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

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


def read_run(
    events: Sequence[Event], step: Step, holder_of: Callable[[Any], wire.Object], key: str, varying: str = ""
) -> list[str]:
    """Count into a step the next chunks that differ from its last one only in a text, and return their texts.

    Most chunks do, and one comparison is several times faster than reading them. The text is `holder_of(chunk)[key]`.
    The top-level field `varying` may differ too, so the last such chunk is left to be read in full.
    """
    start = step.position + step.count
    first = events[start - 1]
    model, holder, texts = first.payload, holder_of(first.payload), []
    own_text, own_varying = holder[key], model.get(varying)
    with suppress(LookupError, TypeError):  # a chunk of another shape ends the run too
        for event in map(events.__getitem__, range(start, len(events))):
            chunk = event.payload
            text = holder[key] = holder_of(chunk)[key]
            if own_varying and chunk[varying]:
                model[varying] = chunk[varying]
            if type(text) is not str or not text or chunk != model or event.name != first.name:
                break
            texts.append(text)
    holder[key] = own_text
    if own_varying:
        model[varying] = own_varying
    del texts[-1:]
    for event in events[start : start + len(texts)]:
        event.type, step.last_ms = first.type, event.ms
    step.count += len(texts)
    return texts
