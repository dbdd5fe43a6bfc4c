"""A Responses stream's steps, sorted by the item that they are about."""

from dataclasses import dataclass, field

from tapdiff.tap.model import Call, Step, Stream
from tapdiff.tap.protocols.responses.events import EVENTS, TERMINAL

CREATED, COMPLETED = "response.created", "response.completed"
ITEM_ADDED, ITEM_DONE = "response.output_item.added", "response.output_item.done"


@dataclass(slots=True)
class Track:
    """The events of one output item."""

    steps: list[Step] = field(default_factory=list)
    added: Step | None = None
    done: Step | None = None

    @property
    def head(self) -> Step:
        """The step that says best what the item is."""
        return self.added or self.done or self.steps[0]


class StreamIndex:
    __slots__ = ("after_end", "end", "resumed", "steps", "tracks")

    def __init__(self, call: Call, stream: Stream) -> None:
        steps = stream.steps
        length = next((n + 1 for n, step in enumerate(steps) if step.type in TERMINAL), None)
        self.end = None if length is None else steps[length - 1]
        self.steps = steps[:length]  # up to and with the first terminal event
        self.after_end = steps[len(self.steps) :]
        self.resumed = starts_midway(call, stream)
        tracks: dict[int, Track] = {}
        for step in self.steps:
            if step.slot is None:
                continue
            track = tracks.get(step.slot) or tracks.setdefault(step.slot, Track())
            track.steps.append(step)
            if step.type == ITEM_ADDED:
                track.added = track.added or step
            elif step.type == ITEM_DONE:
                track.done = track.done or step
        self.tracks = list(tracks.values())


def starts_midway(call: Call, stream: Stream) -> bool:
    """A resumed stream does, and so may an excerpt that was pasted without its request."""
    first = stream.steps[0] if stream.steps else None
    if first is None or first.type == CREATED:
        return False
    return call.operation == "retrieve" or (not call.url and (first.sequence or 0) > 1)


def role_of(step: Step) -> str | None:
    kind = EVENTS.get(step.type)
    return kind and kind.role
