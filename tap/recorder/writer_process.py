"""The process that decodes, redacts and writes. It reads batches of messages, and replies to each with counts."""

import contextlib
import pickle
import re
import signal
import sys
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from tapdiff.tap.content_encoding import decode_pieces
from tapdiff.tap.exchange import Exchange, Gap, Headers, Record
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.protocols.responses.websocket import SocketSplitter
from tapdiff.tap.protocols.routes import route
from tapdiff.tap.recorder.messages import (
    CallCounts,
    MorePieces,
    RawExchange,
    SocketClosed,
    SocketData,
    SocketOpened,
    SocketProgress,
    WriterMessage,
    WriterStart,
    count_host,
)
from tapdiff.tap.redact import Redactor
from tapdiff.tap.redact.scrub import remove_passwords
from tapdiff.tap.store.folder import log_bytes, segments, spare_bytes
from tapdiff.tap.store.gc import frequent_collections
from tapdiff.tap.store.log import LogWriter, close_after_crash, latest

_API_RESOURCE = re.compile(r"/(?:resp_|conv_|thread_|asst_|models/)")
_SOCKET_RESUMED = "the process that writes the log died in the middle of a call over a WebSocket"


class _Prepared(NamedTuple):
    exchange: Exchange  # decoded and redacted
    api: str | None


class CaptureWriter:
    def __init__(self, start: WriterStart) -> None:
        self._config = start.config
        self._redactor = Redactor(start.config.patterns)
        self._writer_names = (*start.earlier_names, start.name)
        self._log = LogWriter(start.config.capture, name=start.name)
        self._at_most_bytes = log_bytes(start.config.capture)  # the log is no larger than this
        self._sockets = {handshake.id: SocketSplitter(handshake) for handshake in start.open_sockets}
        self._unused_handshakes: dict[str, Exchange] = {}
        self._in_flight: set[str] = set()  # calls with a checkpoint in the log, which their end must replace
        self._growing: dict[str, RawExchange] = {}  # as much of each as this writer was sent
        self._already_stored: set[str] = set()  # by a writer that died before it could say so
        # A splitter numbers its calls from 1, so those of a resumed socket need ids of their own.
        self._resumed_sockets = set(self._sockets)
        self._restarts = len(start.earlier_names)
        for name in start.earlier_names:
            with contextlib.suppress(OSError):  # the segment then stays unfinished
                self._note_stored(close_after_crash(start.config.capture, name))

    def write_batch(self, batch: list[WriterMessage]) -> CallCounts:
        counts = CallCounts()
        kept: list[_Prepared] = []
        for message in batch:
            try:
                kept += self._prepare(message, counts)
            except Exception as error:  # one strange call must not cost the others. Its message may hold a secret
                if not _is_checkpoint(message):
                    counts.lost[f"tapdiff failed on a call with {type(error).__name__}"] += 1
        finished = [one for one in kept if not one.exchange.in_flight]
        finished_ids = self._already_stored.union(one.exchange.id for one in finished)
        fresh = [
            exchange
            for exchange, _ in kept
            if exchange.id not in (finished_ids if exchange.in_flight else self._already_stored)
        ]
        self._already_stored.clear()  # only the first batch can have been sent before
        if fresh and (cause := self._write(fresh)):
            counts.lost[cause] += len(finished)
            return counts
        for exchange, api in finished:
            _count(counts, exchange, api)
            if self._config.watcher:
                self._config.watcher.show(exchange)
        return counts

    def close(self) -> None:
        # A segment that cannot be closed has lost nothing, and reads as unfinished.
        with contextlib.suppress(OSError):
            self._log.close()
            for segment in segments(self._config.capture):
                if segment.name.startswith(self._writer_names):
                    remove_passwords(self._redactor.passwords, segment)

    def _note_stored(self, records: list[Record]) -> None:
        for record in latest(records):
            if isinstance(record, Exchange):
                (self._in_flight if record.in_flight else self._already_stored).add(record.id)

    def _prepare(self, message: WriterMessage, counts: CallCounts) -> Iterator[_Prepared]:
        only_if_model_call = isinstance(message, RawExchange) and message.only_if_model_call
        for exchange in self._exchanges_of(message):
            if exchange.socket in self._resumed_sockets:
                exchange.id += f"-{self._restarts}"
                if "request-body" in exchange.gaps:  # its request and first events went to the writer that died
                    counts.lost[_SOCKET_RESUMED] += not exchange.in_flight
                    continue
            api = _guessed_api(exchange) if only_if_model_call else None if exchange.in_flight else _api(exchange)
            if exchange.in_flight:
                # With no response yet, a request to an unknown path cannot be told from the app's other traffic.
                if only_if_model_call and not (api and _api_of_route(exchange)):
                    self._growing.pop(exchange.id)
                    continue
                self._in_flight.add(exchange.id)
            elif exchange.id in self._in_flight:
                self._in_flight.remove(exchange.id)
            elif only_if_model_call and not api:
                count_host(counts.not_stored, urlsplit(exchange.url).hostname or "")
                continue
            yield _Prepared(self._redactor.redact(exchange), api)

    def _exchanges_of(self, message: WriterMessage) -> list[Exchange]:
        match message:
            case RawExchange(exchange):
                self._growing.pop(exchange.id, None)
                if exchange.in_flight:
                    self._growing[exchange.id] = message
                return [decoded(message)]
            case MorePieces(call, pieces, times_ns, total_ms):
                if not (raw := self._growing.get(call)):  # it is other traffic, or began under a writer that died
                    return []
                raw.pieces += pieces
                raw.times_ns += times_ns
                return [replace(decoded(raw), total_ms=total_ms)]
            case SocketProgress(socket):
                return self._sockets[socket].running()
            case SocketOpened(handshake):
                self._sockets[handshake.id] = SocketSplitter(handshake)
                self._unused_handshakes[handshake.id] = handshake
                return []
            case SocketData(socket, from_client, content, at):
                self._unused_handshakes.pop(socket, None)
                finished = self._sockets[socket].feed(from_client, content, at)
                return finished + self._sockets[socket].just_requested()
            case SocketClosed(socket, ending, at, missed_messages):
                unfinished = self._sockets.pop(socket).close(ending, at)
                if unused := self._unused_handshakes.pop(socket, None):
                    return [unused]
                for exchange in unfinished if missed_messages else ():
                    exchange.gaps = [*exchange.gaps, "response-body"]
                return unfinished

    def _write(self, exchanges: list[Exchange]) -> str | None:
        """Return the cause if they are lost."""
        capture, cap = self._config.capture, self._config.max_bytes
        if cap is not None and self._at_most_bytes >= cap:
            return f"the log reached its size cap of {cap:,} bytes"
        size = len(msgspec.msgpack.encode(exchanges))
        try:
            if size > spare_bytes(capture):
                return "its disk is nearly full, and the rest is left to the app"
            self._log.write(exchanges)
        except OSError as error:
            return f"the log cannot be written: {error.strerror}"
        self._at_most_bytes += size
        if cap is not None and self._at_most_bytes >= cap:  # only then is it worth asking the disk
            self._at_most_bytes = log_bytes(capture)
        return None


def _is_checkpoint(message: WriterMessage) -> bool:
    is_first = isinstance(message, RawExchange) and message.exchange.in_flight
    return is_first or isinstance(message, MorePieces | SocketProgress)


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


def _api(exchange: Exchange) -> str | None:
    """Return the model API that the exchange belongs to. The cheapest evidence that settles it is used."""
    return _api_of_route(exchange) or _api_of_bodies(exchange)


def _guessed_api(exchange: Exchange) -> str | None:
    """Return the API of an exchange with an unknown server. An app may have a /responses/7 or a /v1/threads too."""
    if route(exchange.method, exchange.url).operation not in ("create", "other"):
        is_api = _API_RESOURCE.search(exchange.url) or b'"model"' in exchange.request_body
        if not (is_api or b'"object"' in exchange.response_body):
            return None
    return _api_of_bodies(exchange)


def _api_of_bodies(exchange: Exchange) -> str | None:
    for view in (replace(exchange, response_body=b"", piece_sizes=[], piece_times_us=[]), exchange):
        if (call := read_call(view)).operation != "other":
            return call.protocol or call.operation
    return None


def _api_of_route(exchange: Exchange) -> str | None:
    routed = route(exchange.method, exchange.url)
    return None if routed.operation == "other" else routed.protocol or routed.operation


def _count(counts: CallCounts, exchange: Exchange, api: str | None) -> None:
    if api is None:
        counts.other += 1
        return
    counts.calls[api] += 1
    if exchange.ending == "interrupted":
        counts.interrupted += 1
    elif exchange.status is None or exchange.status >= 400:
        counts.failed += 1


@frequent_collections()
def serve(inbox: BinaryIO, replies: BinaryIO) -> None:
    """Runs until the proxy's process closes the inbox or dies, and stores all that it had sent by then."""
    start: WriterStart = pickle.load(inbox)
    config, writer = start.config, CaptureWriter(start)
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
