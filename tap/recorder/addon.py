"""The mitmproxy addon. It lets every response stream, stamps what passes, and hands it to the outbox."""

import re
import time
from collections.abc import Sequence

from mitmproxy import ctx, http
from mitmproxy.proxy.mode_specs import ProxyMode, ReverseMode

from tapdiff.tap.exchange import Ending
from tapdiff.tap.protocols.routes import Route, belongs_to_another_api, route
from tapdiff.tap.recorder.in_flight import Passing, url_of
from tapdiff.tap.recorder.layers import KnowsLayers
from tapdiff.tap.recorder.messages import SocketClosed, SocketMessage, SocketOpened, Tally, count_host
from tapdiff.tap.recorder.outbox import Outbox

# A model call to a wrong path is known by its body. curl sends JSON as a form, and fetch() as text, unless told.
_MAY_HOLD_JSON = re.compile(r"$|text/plain|application/(?:json|x-www-form-urlencoded)\b", re.IGNORECASE)


class Recorder(KnowsLayers):
    """Records one listener, or all of them if `mode` is None. A forward listener keeps only model API calls."""

    def __init__(self, outbox: Outbox, mode: ProxyMode | None = None, hosts: Sequence[str] = ()) -> None:
        super().__init__()
        self.name = f"tapdiff-{id(self)}"  # mitmproxy wants each addon's name to be unique
        self._outbox = outbox
        self._mode = mode
        self._hosts = re.compile("|".join(hosts), re.IGNORECASE)
        self._open: dict[str, Passing] = {}
        self._sockets: dict[str, Passing] = {}
        self._passed = Tally()
        self._last_order = 0
        self._stopped = False

    @property
    def open_calls(self) -> int:
        return len(self._open) + len(self._sockets)

    def expect_interruption(self) -> None:
        """The app got the same signal as the recorder, so its hanging up on an open call is an interruption."""
        for passing in (*self._open.values(), *self._sockets.values()):
            passing.interrupted = True

    def stop(self) -> None:
        """Keeps what is still open as interrupted. Later hooks record nothing."""
        self._stopped = True
        while self._open:
            self._outbox.put(self._open.popitem()[1].end("interrupted"))
        while self._sockets:
            self._outbox.put(SocketClosed(self._sockets.popitem()[1].exchange.id, "interrupted", time.time()))

    def close(self) -> Tally:
        self.stop()
        tally = self._outbox.close()
        tally.add(self._passed)
        return tally

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        mode = flow.client_conn.proxy_mode
        if self._stopped or flow.response or (self._mode is not None and mode is not self._mode):
            return
        forward = not isinstance(mode, ReverseMode)
        if forward and not self._may_be_model_call(flow.request):
            flow.request.stream = True
            count_host(self._passed.passed, flow.request.host)
            return
        self._last_order = max(time.time_ns(), self._last_order + 1)
        self._open[flow.id] = Passing(flow, self._last_order, only_if_model_call=forward)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        if passing := self._open.get(flow.id):
            passing.answered(flow.response)
            flow.response.stream = passing.stamp
        elif not flow.response.stream:
            flow.response.stream = True

    def response(self, flow: http.HTTPFlow) -> None:
        if not (passing := self._open.pop(flow.id, None)):
            return
        if flow.response and flow.response.raw_content and not passing.witnessed.pieces:
            passing.stamp(flow.response.raw_content)  # another addon answered, or turned streaming off
        witnessed = passing.end("complete")
        if not (flow.websocket and _opens_responses_socket(flow.request, passing.exchange.url)):
            self._outbox.put(witnessed)
        elif self._outbox.put(SocketOpened(witnessed.exchange)):
            self._sockets[flow.id] = passing

    def error(self, flow: http.HTTPFlow) -> None:
        if passing := self._open.pop(flow.id, None):
            self._outbox.put(passing.end(self._ending(passing), flow.error.msg if flow.error else None))

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        assert flow.websocket
        if not (passing := self._sockets.get(flow.id)):
            return
        socket, last = passing.exchange.id, flow.websocket.messages[-1]
        if not self._outbox.put(SocketMessage(socket, last.from_client, last.content, last.timestamp)):
            # With a hole in it, the rest of the socket would be split wrongly.
            del self._sockets[flow.id]
            self._outbox.put(SocketClosed(socket, "unknown", last.timestamp, missed_messages=True))

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        assert flow.websocket
        if passing := self._sockets.pop(flow.id, None):
            ending = _hang_up(passing) if flow.websocket.closed_by_client else "upstream-closed"
            self._outbox.put(SocketClosed(passing.exchange.id, ending, time.time()))

    def _may_be_model_call(self, request: http.Request) -> bool:
        if not self._hosts.search(f"{request.host}:{request.port}"):
            return False
        url = url_of(request)
        if route(request.method, url).operation != "other" or _opens_responses_socket(request, url):
            return True
        posts_json = request.method == "POST" and _MAY_HOLD_JSON.match(request.headers.get("content-type", ""))
        return bool(posts_json) and not belongs_to_another_api(url)

    def _ending(self, passing: Passing) -> Ending:
        """mitmproxy's message cannot be trusted to name the side: it blames the client for timeouts and resets."""
        flow = passing.flow
        if self._client_gave_up(flow):
            return "timeout" if passing.silent_seconds() >= ctx.options.tcp_timeout else _hang_up(passing)
        if flow.response is None and (flow.server_conn.error or flow.server_conn is passing.unopened_server):
            return "no-connection"
        return "upstream-closed"

    def _client_gave_up(self, flow: http.HTTPFlow) -> bool:
        if not flow.client_conn.connected:
            return True
        # An HTTP/2 client cancels one stream and stays connected. Only that stream's layer knows who reset it.
        return flow.request.raw_content is None or any(
            getattr(stream, "flow", None) is flow and stream.client_state == stream.state_errored
            for http_layer in self._http_layers(flow.client_conn)
            for stream in http_layer.streams.values()
        )


def _hang_up(passing: Passing) -> Ending:
    return "interrupted" if passing.interrupted else "client-closed"


def _opens_responses_socket(request: http.Request, url: str) -> bool:
    upgrades = request.headers.get("upgrade", "").lower() == "websocket"
    return upgrades and route("POST", url) == Route("responses", "create")
