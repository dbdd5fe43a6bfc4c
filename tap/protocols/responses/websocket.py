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
_MOST_STRAY_MESSAGES = 1000  # in one exchange, so that a socket which never carries a response is still written out


class _Message(NamedTuple):
    content: bytes
    at: float | None
    type: str
    lane: str | None
    sequence: int | None
    response_id: str | None
    parent_id: str | None  # the response that it continues or steers
    is_refusal: bool  # an error about a client's message, rather than from within a response


@dataclass(eq=False)
class _Turn:
    """A client's message, if there was one, and the server's messages that answer it."""

    number: int
    started_at: float | None
    request: _Message | None
    replies: list[_Message] = field(default_factory=list)
    response_id: str | None = None
    accepted: bool = False  # of a steer


@dataclass
class _Lane:
    waiting: deque[_Turn] = field(default_factory=deque)
    running: _Turn | None = None
    last_response_id: str | None = None


class SocketSplitter:
    """Every message lands in exactly one exchange. Those that belong to no response get exchanges of their own."""

    def __init__(self, handshake: Exchange) -> None:
        self._handshake = handshake
        # The Realtime API uses the same event names for another protocol.
        self._carries_responses = address(handshake.url).path.rstrip("/").endswith("/responses")
        self._lanes: dict[str | None, _Lane] = {}
        self._server_names_lanes = False
        self._steers: list[_Turn] = []
        self._stray: _Turn | None = None
        self._turns = 0
        self._finished: list[Exchange] = []

    def feed(self, from_client: bool, content: bytes, at: float | None) -> list[Exchange]:
        """The exchanges that this message finished. `at` is in seconds since the epoch."""
        message = _read(content if self._carries_responses else b"", at)._replace(content=content)
        if from_client:
            self._from_client(message)
        else:
            self._from_server(message)
        return self._take_finished()

    def close(self, ending: Ending, at: float | None) -> list[Exchange]:
        """Whatever is still open. Only a response that was cut short gets the socket's ending."""
        for lane in self._lanes.values():
            if lane.running and _ends_in_error(lane.running):
                self._end_response(lane)
            for turn in filter(None, [lane.running, *lane.waiting]):
                self._finish(turn, ending, at)
        for steer in self._steers:
            self._finish(steer)
        self._end_stray()
        self._lanes, self._steers = {}, []
        return sorted(self._take_finished(), key=lambda exchange: exchange.order)

    def _from_client(self, message: _Message) -> None:
        turn = self._new_turn(message.at, message)
        if message.type == "response.create":
            self._lanes.setdefault(message.lane, _Lane()).waiting.append(turn)
        elif message.type == "response.steer":
            self._steers.append(turn)
        else:
            self._end_stray()
            self._stray = turn

    def _from_server(self, message: _Message) -> None:
        lane = self._lane_of(message)
        if message.type.startswith(_ACKNOWLEDGEMENTS):
            self._acknowledgement(lane, message)
        elif message.type == "error":
            self._error(lane, message)
        elif message.type.startswith("response.") and not message.type.startswith("response.rate_limits."):
            self._response_event(lane, message)
        elif lane.running:  # such as `keepalive`, which takes a sequence number
            lane.running.replies.append(message)
        else:
            self._keep_stray(message)

    def _lane_of(self, message: _Message) -> _Lane:
        self._server_names_lanes |= message.lane is not None
        if not self._server_names_lanes:  # it may know nothing of lanes, and answer one request after another
            busy = [lane for lane in self._lanes.values() if lane.running or lane.waiting]
            if busy:
                return min(busy, key=lambda lane: -1 if lane.running else lane.waiting[0].number)
        return self._lanes.setdefault(message.lane, _Lane())

    def _response_event(self, lane: _Lane, message: _Message) -> None:
        begins = message.type == "response.created"
        if lane.running and begins and message.response_id != lane.running.response_id:
            self._end_response(lane)
        if lane.running is None:
            is_late = message.response_id == lane.last_response_id if message.response_id else not lane.waiting
            if is_late and not begins:
                self._keep_stray(message)
                return
            lane.running = self._next_turn(lane, message)
        lane.running.response_id = lane.running.response_id or message.response_id
        lane.running.replies.append(message)
        if message.type in _TERMINAL:
            self._end_response(lane)

    def _next_turn(self, lane: _Lane, first: _Message) -> _Turn:
        """A steered response's successor starts with no `response.create`: the steer is its request."""
        steers = self._steers_of(first.parent_id or lane.last_response_id)
        if steers and (steers[0].accepted or not lane.waiting):
            self._steers = [steer for steer in self._steers if steer not in steers]
            for further in steers[1:]:
                self._finish(further)
            return steers[0]
        return lane.waiting.popleft() if lane.waiting else self._new_turn(first.at, None)

    def _error(self, lane: _Lane, message: _Message) -> None:
        if lane.running and _ends_in_error(lane.running) and lane.waiting:
            self._end_response(lane)
        if lane.running and not message.is_refusal:
            lane.running.replies.append(message)  # it stays open, since `response.failed` may follow
        elif lane.waiting:
            turn = lane.waiting.pop() if lane.running else lane.waiting.popleft()
            turn.replies.append(message)
            self._finish(turn)
        elif lane.running:
            lane.running.replies.append(message)
        else:
            self._keep_stray(message)

    def _acknowledgement(self, lane: _Lane, message: _Message) -> None:
        steers = self._steers_of(message.parent_id)
        steer = next((steer for steer in steers if not steer.accepted), steers[0] if steers else None)
        is_settled = message.type in ("response.steer.failed", "response.steer.pending")
        if lane.running and _is_next_in(lane.running, message):
            lane.running.replies.append(message)
        elif steer and is_settled:
            steer.replies.append(message)
        else:
            self._keep_stray(message)
        if steer and is_settled:  # no successor will start by itself
            self._steers.remove(steer)
            self._finish(steer)
        elif steer:
            steer.accepted = True

    def _steers_of(self, response_id: str | None) -> list[_Turn]:
        return [turn for turn in self._steers if response_id and turn.request and turn.request.parent_id == response_id]

    def _keep_stray(self, message: _Message) -> None:
        self._stray = self._stray or self._new_turn(message.at, None)
        self._stray.replies.append(message)
        if len(self._stray.replies) >= _MOST_STRAY_MESSAGES:
            self._end_stray()

    def _end_stray(self) -> None:
        if self._stray:
            self._finish(self._stray)
            self._stray = None

    def _end_response(self, lane: _Lane) -> None:
        assert lane.running
        self._end_stray()
        self._finish(lane.running)
        lane.last_response_id, lane.running = lane.running.response_id, None

    def _new_turn(self, at: float | None, request: _Message | None) -> _Turn:
        self._turns += 1
        return _Turn(self._turns, at, request)

    def _finish(self, turn: _Turn, ending: Ending = "complete", at: float | None = None) -> None:
        handshake, start = self._handshake, turn.started_at
        times = [_microseconds(start, reply.at) for reply in turn.replies]
        total = _microseconds(start, turn.replies[-1].at if at is None and turn.replies else at)
        lacks_request = turn.request is None and turn.response_id is not None
        exchange = replace(
            handshake,
            id=f"{handshake.id}-{turn.number}",
            order=handshake.order + 1000 * (_microseconds(handshake.started_at, start) or 0) + turn.number,
            started_at=start,
            socket=handshake.id,
            status=101,
            request_body=turn.request.content if turn.request else b"",
            response_body=b"".join(reply.content for reply in turn.replies),
            piece_sizes=[len(reply.content) for reply in turn.replies],
            piece_times_us=[] if None in times else [time for time in times if time is not None],
            headers_ms=None,
            total_ms=None if total is None else total / 1000,
            ending=ending,
            failure=None,
            gaps=["request-body"] if lacks_request else [],
        )
        self._finished.append(exchange)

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
        lane=wire.text(fields.get("stream_id")),
        sequence=sequence,
        response_id=wire.text(response.get("id")),
        parent_id=wire.text((response or wire.mapping(fields.get("steer")) or fields).get("previous_response_id")),
        is_refusal=sequence is None and 400 <= (wire.integer(fields.get("status")) or 0) < 500,
    )


def _ends_in_error(turn: _Turn) -> bool:
    return turn.replies[-1].type == "error"


def _is_next_in(turn: _Turn, message: _Message) -> bool:
    """Whether the message takes one of the response's sequence numbers, and so would leave a gap if moved."""
    last = turn.replies[-1].sequence
    return last is not None and message.sequence == last + 1


def _microseconds(start: float | None, end: float | None) -> int | None:
    return None if start is None or end is None else max(0, round((end - start) * 1e6))
