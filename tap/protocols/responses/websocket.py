"""A Responses WebSocket, split into one exchange for each response."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from tapdiff.tap.exchange import Ending, Exchange
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.routes import address

_TERMINAL = frozenset({"response.completed", "response.incomplete", "response.failed", "response.done"})
_ACKNOWLEDGEMENTS = ("response.steer.", "response.inject.", "content_part_buffer.")
_MOST_UNMATCHED_MESSAGES = 1000  # in one exchange, so that a socket which never carries a response is still written out


class _Message(NamedTuple):
    content: bytes
    at: float | None
    type: str
    stream_id: str | None
    sequence: int | None
    response_id: str | None
    parent_id: str | None  # the response that it continues or steers
    is_rejection: bool  # an error about a client's message, rather than from within a response


@dataclass(eq=False)
class _OpenExchange:
    """A client's message, if there was one, and the server's messages that answer it."""

    number: int
    started_at: float | None
    request: _Message | None
    replies: list[_Message] = field(default_factory=list)
    response_id: str | None = None
    accepted: bool = False  # of a steer


@dataclass
class _Queue:
    """The requests of one `stream_id`, which the server answers in order."""

    waiting: deque[_OpenExchange] = field(default_factory=deque)
    running: _OpenExchange | None = None
    last_response_id: str | None = None


class SocketSplitter:
    """Every message lands in exactly one exchange. Those that belong to no response get exchanges of their own."""

    def __init__(self, handshake: Exchange) -> None:
        self._handshake = handshake
        # The Realtime API uses the same event names for another protocol.
        self._carries_responses = address(handshake.url).path.rstrip("/").endswith("/responses")
        self._queues: dict[str | None, _Queue] = {}
        self._server_sends_stream_ids = False
        self._steers: list[_OpenExchange] = []
        self._unmatched: _OpenExchange | None = None
        self._opened = 0
        self._finished: list[Exchange] = []
        self._requested: _OpenExchange | None = None  # by the last message

    def feed(self, from_client: bool, content: bytes, at: float | None) -> list[Exchange]:
        """The exchanges that this message finished. `at` is in seconds since the epoch."""
        message = _read(content if self._carries_responses else b"", at)._replace(content=content)
        self._requested = None
        if from_client:
            self._from_client(message)
        else:
            self._from_server(message)
        return self._take_finished()

    def just_requested(self) -> list[Exchange]:
        """Return the call that the last message began, as a call in flight, if that message asked for a response."""
        return [self._snapshot(self._requested)] if self._requested else []

    def running(self) -> list[Exchange]:
        """Return the calls that are being answered, as calls in flight."""
        return [self._snapshot(queue.running) for queue in self._queues.values() if queue.running]

    def _snapshot(self, entry: _OpenExchange) -> Exchange:
        exchange = self._exchange(entry, "interrupted", None)
        return replace(exchange, gaps=[*exchange.gaps, "response-body"], in_flight=True)

    def close(self, ending: Ending, at: float | None) -> list[Exchange]:
        """Whatever is still open. Only a response that was cut short gets the socket's ending."""
        for queue in self._queues.values():
            if queue.running and _ends_in_error(queue.running):
                self._end_response(queue)
            for entry in filter(None, [queue.running, *queue.waiting]):
                self._finish(entry, ending, at)
        for steer in self._steers:
            self._finish(steer)
        self._end_unmatched()
        self._queues, self._steers = {}, []
        return sorted(self._take_finished(), key=lambda exchange: exchange.order)

    def _from_client(self, message: _Message) -> None:
        entry = self._open(message.at, message)
        if message.type == "response.create":
            self._queues.setdefault(message.stream_id, _Queue()).waiting.append(entry)
            self._requested = entry
        elif message.type == "response.steer":
            self._steers.append(entry)
        else:
            self._end_unmatched()
            self._unmatched = entry

    def _from_server(self, message: _Message) -> None:
        queue = self._queue_of(message)
        if message.type.startswith(_ACKNOWLEDGEMENTS):
            self._acknowledgement(queue, message)
        elif message.type == "error":
            self._error(queue, message)
        elif message.type.startswith("response.") and not message.type.startswith("response.rate_limits."):
            self._response_event(queue, message)
        elif queue.running:  # such as `keepalive`, which takes a sequence number
            queue.running.replies.append(message)
        else:
            self._keep_unmatched(message)

    def _queue_of(self, message: _Message) -> _Queue:
        self._server_sends_stream_ids |= message.stream_id is not None
        if not self._server_sends_stream_ids:  # it may know nothing of stream ids, and answer one request after another
            busy = [queue for queue in self._queues.values() if queue.running or queue.waiting]
            if busy:
                return min(busy, key=lambda queue: -1 if queue.running else queue.waiting[0].number)
        return self._queues.setdefault(message.stream_id, _Queue())

    def _response_event(self, queue: _Queue, message: _Message) -> None:
        begins = message.type == "response.created"
        if queue.running and begins and message.response_id != queue.running.response_id:
            self._end_response(queue)
        if queue.running is None:
            is_late = message.response_id == queue.last_response_id if message.response_id else not queue.waiting
            if is_late and not begins:
                self._keep_unmatched(message)
                return
            queue.running = self._next_exchange(queue, message)
        queue.running.response_id = queue.running.response_id or message.response_id
        queue.running.replies.append(message)
        if message.type in _TERMINAL:
            self._end_response(queue)

    def _next_exchange(self, queue: _Queue, first: _Message) -> _OpenExchange:
        """A steered response's successor starts with no `response.create`: the steer is its request."""
        steers = self._steers_of(first.parent_id or queue.last_response_id)
        if steers and (steers[0].accepted or not queue.waiting):
            self._steers = [steer for steer in self._steers if steer not in steers]
            for further in steers[1:]:
                self._finish(further)
            return steers[0]
        return queue.waiting.popleft() if queue.waiting else self._open(first.at, None)

    def _error(self, queue: _Queue, message: _Message) -> None:
        if queue.running and _ends_in_error(queue.running) and queue.waiting:
            self._end_response(queue)
        if queue.running and not message.is_rejection:
            queue.running.replies.append(message)  # it stays open, since `response.failed` may follow
        elif queue.waiting:
            entry = queue.waiting.pop() if queue.running else queue.waiting.popleft()
            entry.replies.append(message)
            self._finish(entry)
        elif queue.running:
            queue.running.replies.append(message)
        else:
            self._keep_unmatched(message)

    def _acknowledgement(self, queue: _Queue, message: _Message) -> None:
        steers = self._steers_of(message.parent_id)
        steer = next((steer for steer in steers if not steer.accepted), steers[0] if steers else None)
        is_settled = message.type in ("response.steer.failed", "response.steer.pending")
        if queue.running and _is_next_in(queue.running, message):
            queue.running.replies.append(message)
        elif steer and is_settled:
            steer.replies.append(message)
        else:
            self._keep_unmatched(message)
        if steer and is_settled:  # no successor will start by itself
            self._steers.remove(steer)
            self._finish(steer)
        elif steer:
            steer.accepted = True

    def _steers_of(self, response_id: str | None) -> list[_OpenExchange]:
        return [
            entry for entry in self._steers if response_id and entry.request and entry.request.parent_id == response_id
        ]

    def _keep_unmatched(self, message: _Message) -> None:
        self._unmatched = self._unmatched or self._open(message.at, None)
        self._unmatched.replies.append(message)
        if len(self._unmatched.replies) >= _MOST_UNMATCHED_MESSAGES:
            self._end_unmatched()

    def _end_unmatched(self) -> None:
        if self._unmatched:
            self._finish(self._unmatched)
            self._unmatched = None

    def _end_response(self, queue: _Queue) -> None:
        assert queue.running
        self._end_unmatched()
        self._finish(queue.running)
        queue.last_response_id, queue.running = queue.running.response_id, None

    def _open(self, at: float | None, request: _Message | None) -> _OpenExchange:
        self._opened += 1
        return _OpenExchange(self._opened, at, request)

    def _finish(self, entry: _OpenExchange, ending: Ending = "complete", at: float | None = None) -> None:
        self._finished.append(self._exchange(entry, ending, at))

    def _exchange(self, entry: _OpenExchange, ending: Ending, at: float | None) -> Exchange:
        handshake, start = self._handshake, entry.started_at
        times = [_microseconds(start, reply.at) for reply in entry.replies]
        total = _microseconds(start, entry.replies[-1].at if at is None and entry.replies else at)
        lacks_request = entry.request is None and entry.response_id is not None
        return replace(
            handshake,
            id=f"{handshake.id}-{entry.number}",
            order=handshake.order + 1000 * (_microseconds(handshake.started_at, start) or 0) + entry.number,
            started_at=start,
            socket=handshake.id,
            status=101,
            request_body=entry.request.content if entry.request else b"",
            response_body=b"".join(reply.content for reply in entry.replies),
            piece_sizes=[len(reply.content) for reply in entry.replies],
            piece_times_us=[] if None in times else [time for time in times if time is not None],
            headers_ms=None,
            total_ms=None if total is None else total / 1000,
            ending=ending,
            failure=None,
            gaps=["request-body"] if lacks_request else [],
        )

    def _take_finished(self) -> list[Exchange]:
        finished, self._finished = self._finished, []
        return finished


def _read(content: bytes, at: float | None) -> _Message:
    fields = wire.mapping(wire.parse(content)) if content else {}
    response = wire.mapping(fields.get("response"))
    sequence = wire.integer(fields.get("sequence_number"))
    return _Message(
        content,
        at,
        type=wire.text(fields.get("type")) or "",
        stream_id=wire.text(fields.get("stream_id")),
        sequence=sequence,
        response_id=wire.text(response.get("id")),
        parent_id=wire.text((response or wire.mapping(fields.get("steer")) or fields).get("previous_response_id")),
        is_rejection=sequence is None and 400 <= (wire.integer(fields.get("status")) or 0) < 500,
    )


def _ends_in_error(entry: _OpenExchange) -> bool:
    return entry.replies[-1].type == "error"


def _is_next_in(entry: _OpenExchange, message: _Message) -> bool:
    """Whether the message takes one of the response's sequence numbers, and so would leave a gap if moved."""
    last = entry.replies[-1].sequence
    return last is not None and message.sequence == last + 1


def _microseconds(start: float | None, end: float | None) -> int | None:
    return None if start is None or end is None else max(0, round((end - start) * 1e6))
