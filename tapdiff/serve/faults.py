"""Faults that are injected on request."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Self

from msgspec.structs import replace

from tapdiff.analysis.findings.formatting import listed
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Item, Response
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.translation import StreamEvent

KINDS = ("cut-stream", "dropped-connection", "repeated-events", "429", "incomplete", "responses-404")
STREAM_KINDS = KINDS[:3]


@dataclass
class InjectedFault:
    kind: str
    call: int | None = None  # the only call that gets it, counted from 1
    occasions: set[Hashable] = field(default_factory=set)  # on which it was injected

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"([^@]+)(?:@([1-9][0-9]{0,8}))?", text)
        if not found or found[1] not in KINDS:
            raise TapdiffError(f"--inject takes one of {listed(KINDS, len(KINDS))}, with @N for only the Nth call")
        return cls(found[1], int(found[2]) if found[2] else None)

    def __str__(self) -> str:
        return f"{self.kind}@{self.call}" if self.call else self.kind

    def inject(self, call: int, occasion: Hashable) -> bool:
        """Return whether to inject it now. That is once for each occasion, so that the app's retry can succeed."""
        if occasion in self.occasions or self.call not in (None, call):
            return False
        self.occasions.add(occasion)
        return True


def truncated(events: list[StreamEvent], share: float) -> list[StreamEvent]:
    """Return the stream up to the given share of its deltas."""
    deltas = [position for position, event in enumerate(events) if _is_delta(event)]
    return events[: deltas[max(int(len(deltas) * share) - 1, 0)] + 1] if deltas else events[:1]


def repeated(events: list[StreamEvent]) -> list[StreamEvent]:
    return [copy for event in events for copy in [event] * (2 if _is_delta(event) else 1)]


def incomplete(answer: Response) -> Response:
    """Return the answer as if the output limit had ended it half way through its last item."""
    last = {item.choice: item for item in answer.items if item.kind in ("message", "tool_call")}
    items = [_halved(item) if item is last.get(item.choice) else item for item in answer.items]
    return replace(answer, items=tuple(items), finish="length", finishes=("length",) * len(answer.finishes))


def _halved(item: Item) -> Item:
    parts = [
        replace(part, text=part.text[: len(part.text) // 2], citations=(), verbatim=None) for part in item.parts[-1:]
    ]
    arguments = item.arguments and item.arguments[: len(item.arguments) // 2]
    return replace(item, parts=(*item.parts[:-1], *parts), arguments=arguments, status="incomplete")


def _is_delta(event: StreamEvent) -> bool:
    fields = wire.mapping(event)
    for choice in fields.get("choices", ()):
        opens_call = any("id" in call for call in choice["delta"].get("tool_calls", ()))
        return bool(choice["delta"]) and "role" not in choice["delta"] and not opens_call
    return "delta" in fields
