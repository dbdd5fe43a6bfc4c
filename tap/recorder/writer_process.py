"""The process that decodes, redacts and writes. It reads batches of messages, and replies to each with counts."""

import contextlib
import pickle
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from tapdiff.tap.content_encoding import decode_pieces
from tapdiff.tap.exchange import Exchange, Gap, Headers
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.protocols.responses.websocket import SocketSplitter
from tapdiff.tap.protocols.routes import route
from tapdiff.tap.recorder.messages import (
    CallCounts,
    RawExchange,
    SocketClosed,
    SocketData,
    SocketOpened,
    WriterConfig,
    WriterMessage,
    count_host,
)
from tapdiff.tap.redact import redact
from tapdiff.tap.store.folder import segments
from tapdiff.tap.store.log import LogWriter


class CaptureWriter:
    def __init__(self, config: WriterConfig) -> None:
        self._config = config
        self._log = LogWriter(config.capture)
        self._at_most_bytes = 0  # the log is no larger than this
        self._capped = False
        self._sockets: dict[str, SocketSplitter] = {}
        self._unused_handshakes: dict[str, Exchange] = {}

    def write_batch(self, batch: list[WriterMessage]) -> CallCounts:
        counts = CallCounts()
        kept: list[tuple[Exchange, str | None]] = []
        for message in batch:
            try:
                kept += self._prepare(message, counts)
            except Exception as error:  # one strange call must not cost the others. Its message may hold a secret
                counts.lost[f"tapdiff failed on a call with {type(error).__name__}"] += 1
        if not kept:
            return counts
        if cause := self._write([exchange for exchange, _ in kept]):
            counts.lost[cause] += len(kept)
            return counts
        for exchange, api in kept:
            _count(counts, exchange, api)
            if self._config.watcher:
                self._config.watcher.show(exchange)
        return counts

    def close(self) -> None:
        # A segment that cannot be closed has lost nothing, and reads as unfinished.
        with contextlib.suppress(OSError):
            self._log.close()

    def _prepare(self, message: WriterMessage, counts: CallCounts) -> Iterator[tuple[Exchange, str | None]]:
        only_if_model_call = isinstance(message, RawExchange) and message.only_if_model_call
        for exchange in self._finished_by(message):
            api = _api(exchange, read_bodies=only_if_model_call)
            if api or not only_if_model_call:
                yield redact(exchange, self._config.patterns), api
            else:
                count_host(counts.not_stored, urlsplit(exchange.url).hostname or "")

    def _finished_by(self, message: WriterMessage) -> list[Exchange]:
        match message:
            case RawExchange():
                return [decoded(message)]
            case SocketOpened(handshake):
                self._sockets[handshake.id] = SocketSplitter(handshake)
                self._unused_handshakes[handshake.id] = handshake
                return []
            case SocketData(socket, from_client, content, at):
                self._unused_handshakes.pop(socket, None)
                return self._sockets[socket].feed(from_client, content, at)
            case SocketClosed(socket, ending, at, missed_messages):
                unfinished = self._sockets.pop(socket).close(ending, at)
                if unused := self._unused_handshakes.pop(socket, None):
                    return [unused]
                for exchange in unfinished if missed_messages else ():
                    exchange.gaps = [*exchange.gaps, "response-body"]
                return unfinished

    def _write(self, exchanges: list[Exchange]) -> str | None:
        """Returns the cause if they are lost."""
        cap = self._config.max_bytes
        if self._capped:
            return f"the log reached its size cap of {cap:,} bytes"
        try:
            self._log.write(exchanges)
        except OSError as error:
            return f"the log cannot be written: {error.strerror}"
        if cap is not None:
            self._at_most_bytes += len(msgspec.msgpack.encode(exchanges))
            if self._at_most_bytes >= cap:  # only then is it worth asking the disk
                self._at_most_bytes = _log_bytes(self._config.capture)
                self._capped = self._at_most_bytes >= cap
        return None


def _log_bytes(capture: Path) -> int:
    total = 0
    for segment in segments(capture):
        with contextlib.suppress(FileNotFoundError):  # old segments may be moved away at any time
            total += segment.stat().st_size
    return total


def decoded(raw: RawExchange) -> Exchange:
    """Return the exchange with both content encodings undone, each piece timed by when it became readable."""
    exchange = raw.exchange
    request = decode_pieces([exchange.request_body], _encoding(exchange.request_headers))
    response = decode_pieces(raw.pieces, _encoding(exchange.response_headers))
    problems: dict[Gap, str | None] = {"request-body": request.problem, "response-body": response.problem}
    return replace(
        exchange,
        request_body=request.pieces[0],
        response_body=b"".join(response.pieces),
        piece_sizes=[len(piece) for piece in response.pieces if piece],
        piece_times_us=[at // 1000 for piece, at in zip(response.pieces, raw.times_ns, strict=True) if piece],
        gaps=[gap for gap, problem in problems.items() if problem or gap in exchange.gaps],
        failure=exchange.failure or response.problem or request.problem,
    )


def _encoding(headers: Headers) -> str:
    return ",".join(value for name, value in headers if name.lower() == "content-encoding")


def _api(exchange: Exchange, *, read_bodies: bool) -> str | None:
    """Return the model API that the exchange belongs to. The cheapest evidence that settles it is used."""
    routed = route(exchange.method, exchange.url)
    if routed.operation != "other" and not read_bodies:
        return routed.protocol or routed.operation
    for view in (replace(exchange, response_body=b"", piece_sizes=[], piece_times_us=[]), exchange):
        if (call := read_call(view)).operation != "other":
            return call.protocol or call.operation
    return None


def _count(counts: CallCounts, exchange: Exchange, api: str | None) -> None:
    if api is None:
        counts.other += 1
        return
    counts.calls[api] += 1
    if exchange.ending == "interrupted":
        counts.interrupted += 1
    elif exchange.status is None or exchange.status >= 400:
        counts.failed += 1


def serve(inbox: BinaryIO, replies: BinaryIO) -> None:
    """Runs until the proxy's process closes the inbox or dies, and stores all that it had sent by then."""
    config: WriterConfig = pickle.load(inbox)
    writer = CaptureWriter(config)
    if config.watcher:
        config.watcher.start()
    counts = CallCounts()  # the first reply shows that the writer is ready
    while True:
        with contextlib.suppress(BrokenPipeError):
            replies.write(pickle.dumps(counts))
        try:
            batch = pickle.load(inbox)
        except (EOFError, pickle.UnpicklingError):
            break
        counts = writer.write_batch(batch)
    writer.close()
    if config.watcher:
        config.watcher.close()


if __name__ == "__main__":
    # A supervisor may signal every process of a service. This one ends last, when it has written everything.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    with open(sys.stdout.fileno(), "wb", buffering=0, closefd=False) as unbuffered:
        serve(sys.stdin.buffer, unbuffered)
