"""What a protocol's optional `Writer` provides, and the record of what writing lost."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tapdiff.tap.model import ATTACHMENTS, CLIENT_TOOLS, Item, Part, Protocol, Request, Response, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.sse import Event

type StreamEvent = wire.Object | str  # the only string is "[DONE]"

_FILE_ID = re.compile(r"[\w.-]{1,255}")


class Loss(NamedTuple):
    path: str  # in the source's wire names
    reason: str


class Written(NamedTuple):
    body: wire.Object
    losses: tuple[Loss, ...]


@dataclass
class Translation:
    """One act of writing: from which protocol to which, and what was lost."""

    source: Protocol
    target: Protocol
    losses: list[Loss] = field(default_factory=list)

    @property
    def crosses(self) -> bool:
        return self.source != self.target

    def lose(self, path: str, reason: str) -> None:
        self.losses.append(Loss(path, reason))

    def lacks(self, path: str, what: str = "such field") -> None:
        self.lose(path, f"{adapter(self.target).title} has no {what}")

    def carry(self, extra: str | None, path: str, shared: Container[str] = ()) -> wire.Object:
        """Fields that the model has no place for are kept on their own protocol. Only `shared` ones cross over."""
        kept = {}
        for key, value in wire.fields_of(extra).items():
            if key in shared or not self.crosses:
                kept[key] = value
            else:
                self.lacks(f"{path}.{key}")
        return kept

    def written(self, body: wire.Object) -> Written:
        return Written(body, tuple(dict.fromkeys(self.losses)))


class Writer(ABC):
    """Writes the neutral model as one protocol. It is pure, and notes in `job` whatever it cannot carry over."""

    @abstractmethod
    def write_request(self, request: Request, job: Translation) -> wire.Object: ...

    @abstractmethod
    def write_response(
        self, response: Response, request: Request, job: Translation, serial: str, created: int
    ) -> wire.Object:
        """Return the JSON response to `request`. Every new id is made from `serial`."""

    @abstractmethod
    def write_stream(self, body: wire.Object, request: Request) -> list[StreamEvent]:
        """Return the events that add up to a body from `write_response`."""

    @abstractmethod
    def restore_request(self, request: Request, body: wire.Object) -> Request:
        """Return the request with `verbatim` filled in from the body that it was read from."""

    @abstractmethod
    def restore_response(self, response: Response, body: wire.Object, events: Sequence[Event]) -> Response:
        """Return the response with `verbatim` filled in from its JSON body, or from its events if it has any."""


def item_needs_log(item: Item) -> bool:
    return not item.is_portable or any(part.size is not None or part.kind == "audio" for part in item.parts)


def tool_needs_log(tool: Tool) -> bool:
    return tool.namespace is not None or tool.kind not in CLIENT_TOOLS


def file_id(part: Part) -> str | None:
    return part.reference if part.kind in ATTACHMENTS and _FILE_ID.fullmatch(part.reference or "") else None
