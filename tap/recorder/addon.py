"""The mitmproxy addon. It lets every response stream, times each piece, and queues the exchange for writing."""

import asyncio
import heapq
import time

from mitmproxy import ctx, http
from mitmproxy.proxy.mode_specs import ProxyMode

from tapdiff.tap.exchange import Ending
from tapdiff.tap.protocols.routes import Route, route
from tapdiff.tap.recorder.forwarding import goes_to_model_api, is_forward, may_go_to_model_api
from tapdiff.tap.recorder.in_flight import FIRST_CHECKPOINT_MS, InFlight, is_upgrade, url_of
from tapdiff.tap.recorder.messages import CallCounts, SocketClosed, SocketData, SocketOpened, count_host
from tapdiff.tap.recorder.mitmproxy_internals.layers import LayerAccess
from tapdiff.tap.recorder.model_apis import ModelApis
from tapdiff.tap.recorder.outbox import Outbox

_SOCKET_ROUTE = Route("responses", "create")  # the one WebSocket that `SocketSplitter` can split into calls
_MOST_CHECKPOINTS = 16  # at a time, beyond first ones. With hundreds of open streams, each waits for its turn


class Recorder(LayerAccess):
    """Records one listener, or all of them if `mode` is None. A forward one keeps what goes to a model API."""

    def __init__(self, outbox: Outbox, apis: ModelApis, mode: ProxyMode | None = None) -> None:
        super().__init__()
        self.name = f"tapdiff-{id(self)}"  # mitmproxy wants each addon's name to be unique
        self._outbox = outbox
        self._mode = mode
        self._apis = apis
        self._open: dict[str, InFlight] = {}
        self._sockets: dict[str, InFlight] = {}
        self._counts = CallCounts()
        self._last_order = 0
        self._stopped = False
        self._checkpoint_timer: asyncio.TimerHandle | None = None

    @property
    def open_calls(self) -> int:
        return len(self._open) + len(self._sockets)

    def expect_interruption(self) -> None:
        """Mark the open calls: the app got the same signal as the recorder, so closing them is an interruption."""
        for in_flight in (*self._open.values(), *self._sockets.values()):
            in_flight.interrupted = True

    def stop(self) -> None:
        """Keeps what is still open as interrupted. Later hooks record nothing."""
        self._stopped = True
        while self._open:
            self._outbox.put(self._open.popitem()[1].end("interrupted"))
        while self._sockets:
            self._outbox.put(SocketClosed(self._sockets.popitem()[1].exchange.id, "interrupted", time.time()))

    def close(self) -> CallCounts:
        self.stop()
        counts = self._outbox.close()
        counts.add(self._counts)
        return counts

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        mode = flow.client_conn.proxy_mode
        if self._stopped or flow.response or (self._mode is not None and mode is not self._mode):
            return
        forward = is_forward(flow)
        if forward and not may_go_to_model_api(self._apis, flow.request, url_of(flow.request)):
            flow.request.stream = True
            count_host(self._counts.not_stored, flow.request.host)
            return
        self._last_order = max(time.time_ns(), self._last_order + 1)
        self._open[flow.id] = InFlight(flow, self._last_order, only_if_model_call=forward)
        self._schedule_checkpoints()

    def request(self, flow: http.HTTPFlow) -> None:
        in_flight = self._open.get(flow.id)
        if in_flight and is_forward(flow) and goes_to_model_api(self._apis, flow.request, in_flight.exchange.url):
            in_flight.raw.only_if_model_call = False

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        if in_flight := self._open.get(flow.id):
            in_flight.begin_response(flow.response)
            flow.response.stream = in_flight.add_piece
        elif not flow.response.stream:
            flow.response.stream = True

    def response(self, flow: http.HTTPFlow) -> None:
        if not (in_flight := self._open.pop(flow.id, None)):
            return
        if flow.response and flow.response.raw_content and not in_flight.raw.pieces:
            in_flight.add_piece(flow.response.raw_content)  # another addon answered, or turned streaming off
        raw = in_flight.end("complete")
        if not (flow.websocket and _opens_responses_socket(flow.request, in_flight.exchange.url)):
            self._outbox.put(raw)
        elif self._outbox.put(SocketOpened(raw.exchange)):
            self._sockets[flow.id] = in_flight
            self._schedule_checkpoints()

    def error(self, flow: http.HTTPFlow) -> None:
        if in_flight := self._open.pop(flow.id, None):
            self._outbox.put(in_flight.end(self._ending(in_flight), flow.error.msg if flow.error else None))

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        assert flow.websocket
        if not (in_flight := self._sockets.get(flow.id)):
            return
        in_flight.has_new_messages = True
        socket, last = in_flight.exchange.id, flow.websocket.messages[-1]
        if not self._outbox.put(SocketData(socket, last.from_client, last.content, last.timestamp)):
            # With a hole in it, the rest of the socket would be split wrongly.
            del self._sockets[flow.id]
            self._outbox.put(SocketClosed(socket, "unknown", last.timestamp, missed_messages=True))

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        assert flow.websocket
        if in_flight := self._sockets.pop(flow.id, None):
            ending = _client_ending(in_flight) if flow.websocket.closed_by_client else "upstream-closed"
            self._outbox.put(SocketClosed(in_flight.exchange.id, ending, time.time()))

    def _schedule_checkpoints(self) -> None:
        if self.open_calls and not self._checkpoint_timer:
            self._checkpoint_timer = asyncio.get_running_loop().call_later(
                FIRST_CHECKPOINT_MS / 1000, self._take_checkpoints
            )

    def _take_checkpoints(self) -> None:
        """Put the open calls in the log, so that they can be watched, and killing the recorder cannot hide them."""
        self._checkpoint_timer = None
        for in_flight in self._open.values():
            in_flight.offer_first_checkpoint(self._outbox.offer)
        due = {one: ms for one in (*self._open.values(), *self._sockets.values()) if (ms := one.overdue_ms()) > 0}
        for in_flight in heapq.nlargest(_MOST_CHECKPOINTS, due, key=due.__getitem__):
            in_flight.offer_checkpoint(self._outbox.offer)
        self._schedule_checkpoints()

    def _ending(self, in_flight: InFlight) -> Ending:
        """Return how a failed flow ended. mitmproxy's own message blames the client for timeouts and resets."""
        flow = in_flight.flow
        if self._client_gave_up(flow):
            return "timeout" if in_flight.silent_seconds() >= ctx.options.tcp_timeout else _client_ending(in_flight)
        if flow.response is None and (flow.server_conn.error or flow.server_conn is in_flight.unopened_server):
            return "no-connection"
        return "upstream-closed"

    def _client_gave_up(self, flow: http.HTTPFlow) -> bool:
        return not flow.client_conn.connected or flow.request.raw_content is None or self.client_reset_stream(flow)


def _client_ending(in_flight: InFlight) -> Ending:
    return "interrupted" if in_flight.interrupted else "client-closed"


def _opens_responses_socket(request: http.Request, url: str) -> bool:
    return is_upgrade(request) and route("POST", url) == _SOCKET_ROUTE
