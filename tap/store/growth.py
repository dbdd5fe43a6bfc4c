"""Storing a call that is written again while its stream flows. Each record holds only what the last one lacked."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from tapdiff.tap.exchange import Exchange


class Extends(Struct, tag="extends"):
    """Precedes an exchange that takes its request body, and the start of its response, from its last checkpoint."""

    body_bytes: int
    pieces: int


def extension(earlier: Exchange, exchange: Exchange) -> tuple[Extends, Exchange]:
    """Return what to store for an exchange, given its last checkpoint, which has the same request body."""
    size = _common_length(earlier.response_body, exchange.response_body)
    pieces = min(
        _common_length(earlier.piece_sizes, exchange.piece_sizes),
        _common_length(earlier.piece_times_us, exchange.piece_times_us),
    )
    return Extends(size, pieces), replace(
        exchange,
        request_body=b"",
        response_body=exchange.response_body[size:],
        piece_sizes=exchange.piece_sizes[pieces:],
        piece_times_us=exchange.piece_times_us[pieces:],
    )


def _common_length(earlier: Sequence[int], later: Sequence[int]) -> int:
    """Return the length of a common start. Redaction may have changed the end of the earlier one."""
    length, step = len(earlier), 8
    while earlier[:length] != later[:length]:
        length, step = max(length - step, 0), step * 4
    return length


class _OpenCall:
    def __init__(self, checkpoint: Exchange) -> None:
        self._request_body, self._latest = checkpoint.request_body, checkpoint
        self._body = bytearray(checkpoint.response_body)
        self._sizes, self._times = list(checkpoint.piece_sizes), list(checkpoint.piece_times_us)

    def extend(self, kept: Extends, rest: Exchange) -> None:
        self._latest = rest
        self._body[kept.body_bytes :] = rest.response_body
        self._sizes[kept.pieces :] = rest.piece_sizes
        self._times[kept.pieces :] = rest.piece_times_us

    def whole(self) -> Exchange:
        return replace(
            self._latest,
            request_body=self._request_body,
            response_body=bytes(self._body),
            piece_sizes=list(self._sizes),
            piece_times_us=list(self._times),
        )


class OpenCalls:
    """A reader's calls in flight. Only the last state of each is made whole, so reading takes linear time."""

    def __init__(self) -> None:
        self._calls: dict[str, _OpenCall] = {}
        self._grown: dict[str, _OpenCall] = {}

    def read(self, exchange: Exchange, kept: Extends | None) -> Exchange | None:
        """Return the whole exchange, or None for an extended checkpoint, which `grown` gives later."""
        call = self._calls.pop(exchange.id, None)
        self._grown.pop(exchange.id, None)
        if not (kept and call):
            if exchange.in_flight:
                self._calls[exchange.id] = _OpenCall(exchange)
            return exchange
        call.extend(kept, exchange)
        if not exchange.in_flight:
            return call.whole()
        self._calls[exchange.id] = self._grown[exchange.id] = call
        return None

    def grown(self) -> Iterator[Exchange]:
        while self._grown:
            yield self._grown.popitem()[1].whole()
