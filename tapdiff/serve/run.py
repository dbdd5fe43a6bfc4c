"""The I/O of `serve`: the HTTP server, the app's process and the terminal."""

import asyncio
import os
import shlex
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from rich.text import Text
from tornado.http1connection import HTTP1Connection
from tornado.httpserver import HTTPServer
from tornado.iostream import StreamClosedError
from tornado.web import Application, RequestHandler

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.report.escaping import one_line
from tapdiff.record.app import App
from tapdiff.record.plan import RecordedSide, RecordingPlan
from tapdiff.record.settings import base_url_settings, kept_no_proxy, proxy_settings
from tapdiff.record.terminal import print_status, print_warning
from tapdiff.replay.rewriting import call_numbers, restored_traffic
from tapdiff.serve.faults import InjectedFault
from tapdiff.serve.forwarding import Forwarder
from tapdiff.serve.player import Player
from tapdiff.serve.recording_index import RecordingIndex, Tolerance, is_playable
from tapdiff.serve.served_response import REQUEST_ID_HEADER, ResponseSource, ServedAs, ServedResponse, refusal
from tapdiff.serve.verbatim import BASE_PATH, VerbatimIndex, is_served_verbatim
from tapdiff.tap.client import Client
from tapdiff.tap.client.target import OPENAI_KEY
from tapdiff.tap.content_encoding import MAX_DECODED_BYTES, decode_body
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.protocols.base import VendorSdk
from tapdiff.tap.protocols.registry import adapters
from tapdiff.tap.protocols.write import answer_needs_log
from tapdiff.tap.recorder.listener import LOOPBACK, Listener, Upstream
from tapdiff.tap.recorder.model_apis import ModelApis, key_variables
from tapdiff.tap.redact import compile_patterns
from tapdiff.tap.store.capture import StoredCapture
from tapdiff.tap.store.gc import frequent_collections

SOME_UNMATCHED = 1
NO_CALLS = 2
STAND_IN_KEY = "tapdiff-serve-needs-no-key"
_SHORTEST_KEY = 20  # a shorter value, such as "test", may be in another variable by chance
# A web page can point a name of its own at 127.0.0.1, and must not read the recorded answers that way.
_LOCAL_NAMES = ("127.0.0.1", "localhost", "host.docker.internal")
_AZURE_ENDPOINT = "AZURE_OPENAI_ENDPOINT"
_LABELS: dict[ServedAs, tuple[str, str]] = {
    "exact": ("matched", ""),
    "near": ("matched approximately", "yellow"),
    "forwarded": ("sent upstream", "cyan"),
    "unmatched": ("unmatched", "red"),
    "refused": ("refused", "red"),
}


def load_player(
    capture: StoredCapture,
    options: Options,
    faults: Sequence[InjectedFault] = (),
    tolerance: Tolerance = Tolerance.NEAR,
    *,
    forwards: bool = False,
) -> Player:
    index = RecordingIndex(restored_traffic(capture, answer_needs_log), options.volatile, tolerance)
    if not forwards and not any(is_playable(turn.final) for turn in index.recordings):
        raise TapdiffError(f"{capture.name} has no model call with both its request and its answer")
    verbatim = VerbatimIndex(capture.exchanges(filter(is_served_verbatim, capture.calls)))
    return Player(index, faults, verbatim, compile_patterns(options.redact), forwards=forwards)


@dataclass
class ServePlan:
    """What `serve` is to do. It also collects where each response came from."""

    player: Player
    capture: StoredCapture
    command: Sequence[str] = ()
    upstream: Client | None = None  # for the requests that the player does not answer
    port: int = 0
    output: Path | None = None
    quiet: bool = False  # no line for each call
    is_test: bool = False  # a verdict or an update follows, so the recorder's lines and the advice are left out
    sources: dict[str, ResponseSource] = field(default_factory=dict)  # by the response's request id


@frequent_collections()
def serve(plan: ServePlan) -> int:
    """Serve until the command ends or, without one, until a signal. Return the command's or the recorder's status."""
    player, capture, command, output, port = plan.player, plan.capture, plan.command, plan.output, plan.port
    name = capture.name
    apis = ModelApis(environment=os.environ)
    apis.add_recorded(call.url for call in capture.calls if call.generates)
    # This server is its own upstream, so that the app gets the settings that `record` would give it.
    listener = Listener(Upstream("http", LOOPBACK, 0, BASE_PATH), port=0 if output else port)
    recorded = {call.protocol for call in capture.calls}
    sdks = [api.sdk for api in adapters() if api.sdk and (api.name in recorded or plan.upstream)]
    if command:
        _set_stand_in_keys(sdks, plan.upstream.target.key_env if plan.upstream else None)
    other_clients = _redirect_other_clients(listener, sdks)

    def on_response(response: ServedResponse) -> None:
        if plan.is_test and (response.source or response.upstream_url):
            plan.sources[response.headers[REQUEST_ID_HEADER]] = ResponseSource(response.source, response.upstream_url)
        if response.remark and not plan.quiet and not (plan.is_test and response.kind == "near"):
            label, style = _LABELS.get(response.kind, ("", ""))
            lead = f"{label}: " if response.kind in ("unmatched", "refused", "forwarded") else ""
            place = f"call {response.call}: " if response.call else ""
            print_status(Text(one_line(f"{place}{lead}{response.remark}"), style))

    with listener.socket, serving(player, listener.socket, on_response, plan.upstream):
        if output:
            from tapdiff.record.run import record

            print_status(*_banner(plan, ""))
            side = RecordedSide(output, Upstream.parse(listener.url), port)
            recording = RecordingPlan(
                [side],
                apis,
                command,
                patterns=player.patterns,
                reroutes=bool(command),
                quiet=plan.quiet or plan.is_test,
                is_internal=plan.is_test,
            )
            status = record(recording)
        else:
            settings, banner = base_url_settings(listener) | other_clients, [*_banner(plan, listener.url)]
            status = asyncio.run(
                _run_command(command, settings, banner, listener, apis) if command else _wait(settings, banner)
            )
    print_status(*_summary(player, lists_unplayed=not plan.is_test))
    if output and player.calls and not plan.is_test:
        print_status(
            Text(one_line(f"To see what the app changed: tapdiff compare {shlex.join([name, str(output)])}"), "dim")
        )
    return status or (NO_CALLS if command and not player.calls else 0)


class _PlayerHandler(RequestHandler):
    def initialize(
        self, player: Player, on_response: Callable[[ServedResponse], None], forwarder: Forwarder | None
    ) -> None:
        self._player, self._on_response, self._forwarder = player, on_response, forwarder

    def compute_etag(self) -> None:
        return None

    async def post(self) -> None:
        response = await self._respond()
        self._on_response(response)
        self.set_status(response.status)
        self.set_header("server", "tapdiff serve" if response.kind == "forwarded" else "tapdiff serve (no model)")
        for name, value in response.headers.items():
            self.set_header(name, value)
        with suppress(StreamClosedError):  # the app may hang up at any time
            for chunk in filter(None, response.chunks):
                self.write(chunk)
                if response.streamed:
                    await self.flush()
            if response.dropped:
                self.detach().close()

    get = delete = put = patch = post

    async def _respond(self) -> ServedResponse:
        request = self.request
        if request.host_name not in _LOCAL_NAMES:
            return refusal(403, "tapdiff serve answers only as 127.0.0.1 or localhost.")
        if request.headers.get("upgrade", "").lower() == "websocket":
            return refusal(426, "tapdiff serve does not support WebSocket.")
        if isinstance(request.connection, HTTP1Connection):
            request.connection.stream.set_nodelay(True)
        body = decode_body(request.body, request.headers.get("content-encoding", ""))
        method, url, headers = request.method or "", request.uri or "", list(request.headers.get_all())
        response = self._player.respond(method, url, body, headers)
        if self._forwarder and response.kind == "forwarded":
            return await self._forwarder.forward(method, url, body, headers, response)
        return response


@contextmanager
def serving(
    player: Player,
    listening: socket.socket,
    on_response: Callable[[ServedResponse], None],
    upstream: Client | None = None,
) -> Iterator[None]:
    """Serve HTTP on a thread. One event loop answers every connection, so the player sees one request at a time."""
    stopper: Future[Callable[[], object]] = Future()

    async def run() -> None:
        forwarder = Forwarder(upstream, player.storage) if upstream else None
        routes = [(r".*", _PlayerHandler, {"player": player, "on_response": on_response, "forwarder": forwarder})]
        application = Application(routes, log_function=lambda _: None)
        server = HTTPServer(application, max_body_size=MAX_DECODED_BYTES, max_buffer_size=MAX_DECODED_BYTES)
        listening.setblocking(False)
        server.add_socket(listening)
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        stopper.set_result(lambda: loop.call_soon_threadsafe(stop.set))
        await stop.wait()
        server.stop()
        if upstream:
            upstream.interrupt()
        await server.close_all_connections()

    thread = threading.Thread(target=asyncio.run, args=[run()], name="tapdiff-serve", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopper.result()()
        thread.join()


async def _run_command(
    command: Sequence[str], settings: dict[str, str], banner: list[str | Text], playback: Listener, apis: ModelApis
) -> int:
    """Run the command behind a forward proxy, which sends its requests for any model API to the playback."""
    from tapdiff.record.summary import unread
    from tapdiff.tap.recorder.diagnostics import ErrorReporter
    from tapdiff.tap.recorder.proxy import Proxy

    app, forward = App(), Listener(None)
    with forward.socket:
        proxy = Proxy([forward], apis, ErrorReporter(print_warning), playback=playback)
        async with proxy.running({}):
            print_status(*banner)
            through_proxy = proxy_settings(forward, apis, proxy.ca_variables, direct=playback)
            status = await app.run(command, settings | through_proxy)
    print_status(*unread(proxy.decryption.unread, kept_no_proxy(apis), advice=False))
    return status


async def _wait(settings: dict[str, str], banner: list[str | Text]) -> int:
    app = App()
    exports = [f"  export {name}={shlex.quote(value)}" for name, value in settings.items()]
    print_status(*banner, "Start the app with any key, and with:", *exports, "Stop with Ctrl-C.")
    await app.stop_requested.wait()
    return 0


def _set_stand_in_keys(sdks: Sequence[VendorSdk], upstream_key: str | None) -> None:
    """Replace each model API's key, also where another variable repeats it. The SDKs do not start with none."""
    names = {OPENAI_KEY, upstream_key or OPENAI_KEY, *(sdk.key_variable for sdk in sdks), *key_variables(os.environ)}
    keys = {key for name in names if len(key := os.environ.get(name, "")) >= _SHORTEST_KEY}
    names.update(name for name, value in os.environ.items() if value in keys)
    os.environ.update(dict.fromkeys(names, STAND_IN_KEY))
    os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"  # or the Agents SDK would try to upload its traces


def _redirect_other_clients(listener: Listener, sdks: Sequence[VendorSdk]) -> dict[str, str]:
    """Point here the clients that ignore OPENAI_BASE_URL: those for Azure, and other vendors' SDKs."""
    names = [sdk.url_variable for sdk in sdks] + ([_AZURE_ENDPOINT] if os.environ.get(_AZURE_ENDPOINT) else [])
    variables = dict.fromkeys(names, listener.url.removesuffix(BASE_PATH))
    os.environ.update(variables)  # where a recorder stands in front, it moves this on to its own port
    return variables


def _banner(plan: ServePlan, url: str) -> Iterator[str | Text]:
    turns, name = plan.player.index.recordings, plan.capture.name
    yield Text(one_line(f"Serving {counted(len(turns), 'recorded call')} from {name}{url and f' on {url}'}"), "bold")
    if plan.upstream:
        target = plan.upstream.target
        yield one_line(f"Requests with no recorded answer go to {target}, with {target.key_source}.")
    if not plan.is_test and (uncounted := sum(turn.succeeded and turn.response.usage is None for turn in turns)):
        yield f"No token usage was recorded for {counted(uncounted, 'answer')}, so none is served."


def _summary(player: Player, *, lists_unplayed: bool) -> Iterator[str | Text]:
    if not player.calls:
        yield Text("The app made no model call.", "bold red")
        return
    counts = [f"{count:,} {label}" for kind, (label, _) in _LABELS.items() if (count := player.served_calls[kind])]
    yield Text(f"Served {counted(player.calls, 'call')}{': ' if counts else ''}{', '.join(counts)}.", "bold")
    if refused := player.served_others["unmatched"] + player.served_others["refused"]:
        yield Text(f"Refused {counted(refused, 'other request')}.", "red")
    if forwarded := player.served_others["forwarded"]:
        yield f"Sent {counted(forwarded, 'other request')} upstream."
    if lists_unplayed and (unplayed := [call.number for call in player.unplayed()]):
        yield f"Not served, or not to the end: {counted(len(unplayed), 'recorded call')} ({call_numbers(unplayed)})."
    yield from player.losses.lines()
    for fault in player.faults:
        if not fault.occasions:
            yield Text(f"--inject {fault} had no effect: no call was of the kind that it applies to.", "yellow")
    if player.unmatched:
        yield Text(f"FAIL  No answer was recorded for {counted(player.unmatched, 'request')}.", "bold red")
