"""Redacting a stream again and again while it flows, without searching its start each time."""

from collections.abc import Callable

from msgspec.structs import replace

from tapdiff.tap.exchange import Exchange

_MARGIN = 48  # pieces: more than lie between a secret and the name or the line that gives it away
_LINES_PER_EVENT = 2


class OpenStream:
    """The redacted start of a response. It ends where no secret is near, so that the rest can be searched alone."""

    def __init__(self) -> None:
        self._raw_bytes = 0
        self._body = bytearray()
        self._sizes: list[int] = []

    def redact(self, exchange: Exchange, redact_response: Callable[[Exchange], None]) -> None:
        """Redact the response of a later state of the call, in place."""
        exchange.response_body = exchange.response_body[self._raw_bytes :]
        exchange.piece_sizes = exchange.piece_sizes[len(self._sizes) :]
        raw = replace(exchange)
        redact_response(exchange)
        body, sizes = b"".join([self._body, exchange.response_body]), self._sizes + exchange.piece_sizes
        if pieces := _settled_pieces(raw, exchange):
            self._raw_bytes += sum(raw.piece_sizes[:pieces])
            self._body += exchange.response_body[: sum(exchange.piece_sizes[:pieces])]
            self._sizes += exchange.piece_sizes[:pieces]
        exchange.response_body, exchange.piece_sizes = body, sizes


def _settled_pieces(raw: Exchange, clean: Exchange) -> int:
    """Return how many pieces need no further search: they end an event, and no secret follows them closely."""
    pieces = max(len(raw.piece_sizes) - 2 * _MARGIN, 0)
    body, start = raw.response_body, sum(raw.piece_sizes[:pieces])
    while pieces and not raw.socket and not body.endswith(b"\n", 0, start):
        pieces -= 1
        start -= raw.piece_sizes[pieces]
    margin = body[start : start + sum(raw.piece_sizes[pieces : pieces + _MARGIN])]
    holds_events = raw.socket or margin.count(b"\n") >= _LINES_PER_EVENT * (_MARGIN - 1)
    is_unchanged = clean.response_body.startswith(margin, sum(clean.piece_sizes[:pieces]))
    return pieces if holds_events and is_unchanged else 0
