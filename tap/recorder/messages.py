"""The messages between the proxy's process and the writer process."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from tapdiff.tap.exchange import Ending, Exchange

_OVERHEAD_BYTES = 2048  # headers and objects, roughly
_PIECE_OVERHEAD_BYTES = 80


class Watcher(Protocol):
    """Sees each exchange once it is stored. It is pickled into the writer process, and runs there."""

    def start(self) -> None: ...

    def show(self, exchange: Exchange) -> None:
        """Must return at once."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class WriterConfig:
    capture: Path
    patterns: Sequence[re.Pattern[str]] = ()
    max_bytes: int | None = None
    watcher: Watcher | None = None


@dataclass(frozen=True)
class WriterStart:
    """The first message to a writer process."""

    config: WriterConfig
    name: str  # that its segments begin with
    earlier_names: Sequence[str] = ()  # of the writers that died before it
    open_sockets: Sequence[Exchange] = ()  # the handshakes of the WebSockets that they left open


@dataclass(slots=True)
class RawExchange:
    """An exchange as it was forwarded: neither decoded nor redacted, and with its response body in `pieces`."""

    exchange: Exchange
    only_if_model_call: bool
    pieces: list[bytes] = field(default_factory=list)
    times_ns: list[int] = field(default_factory=list)  # since the request
    response_bytes: int = 0

    @property
    def size(self) -> int:
        bodies = len(self.exchange.request_body) + self.response_bytes
        return bodies + _PIECE_OVERHEAD_BYTES * len(self.pieces) + _OVERHEAD_BYTES


@dataclass(slots=True)
class MorePieces:
    """What a call in flight has received since its last checkpoint, which the writer extends."""

    call: str  # its id
    pieces: list[bytes]
    times_ns: list[int]
    total_ms: float

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces)) + _PIECE_OVERHEAD_BYTES * len(self.pieces)


@dataclass(slots=True)
class SocketProgress:
    """Asks for checkpoints of a WebSocket's open calls, whose messages the writer already has."""

    socket: str
    size = _PIECE_OVERHEAD_BYTES


@dataclass(slots=True)
class SocketOpened:
    handshake: Exchange
    size = _OVERHEAD_BYTES


@dataclass(slots=True)
class SocketData:
    socket: str  # the handshake's id
    from_client: bool
    content: bytes
    at: float

    @property
    def size(self) -> int:
        return len(self.content) + 2 * _PIECE_OVERHEAD_BYTES


@dataclass(slots=True)
class SocketClosed:
    socket: str
    ending: Ending
    at: float
    missed_messages: bool = False
    size = 0  # so that it is never refused: the writer holds the socket's open calls until it comes


type Checkpoint = RawExchange | MorePieces | SocketProgress
type WriterMessage = Checkpoint | SocketOpened | SocketData | SocketClosed


@dataclass
class CallCounts:
    """What became of the messages. The writer replies to each batch with one of these."""

    calls: Counter[str] = field(default_factory=Counter)  # stored model API calls, by protocol
    failed: int = 0  # those of them with an error status or none
    interrupted: int = 0
    other: int = 0  # stored, but no model API call
    not_stored: Counter[str] = field(default_factory=Counter)  # by host: forwarded, but no model API call
    lost: Counter[str] = field(default_factory=Counter)  # by cause

    def add(self, more: "CallCounts") -> None:
        self.calls += more.calls
        self.failed += more.failed
        self.interrupted += more.interrupted
        self.other += more.other
        self.lost += more.lost
        for host, count in more.not_stored.items():
            count_host(self.not_stored, host, count)


MAX_HOSTS = 100


def count_host(counts: Counter[str], host: str, count: int = 1) -> None:
    """An app may call any number of hosts, and memory must stay flat."""
    counts[host if host in counts or len(counts) < MAX_HOSTS else "other hosts"] += count
