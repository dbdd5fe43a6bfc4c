"""mitmproxy, run in this process with only the addons that forwarding needs."""

import asyncio
import contextlib
import logging
import resource
import ssl
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mitmproxy import master, options
from mitmproxy.addons import disable_h2c, next_layer, proxyserver, tlsconfig
from mitmproxy.proxy.mode_servers import ServerInstance
from mitmproxy.proxy.mode_specs import ProxyMode

from tapdiff.tap.recorder import trust
from tapdiff.tap.recorder.addon import Recorder
from tapdiff.tap.recorder.alarms import Alarms
from tapdiff.tap.recorder.chunks import chunk_runs
from tapdiff.tap.recorder.listener import BACKLOG, Listener, bracketed, host_pattern
from tapdiff.tap.recorder.mitmproxy_patches import OPTIONS, PassThrough, Upkeep
from tapdiff.tap.recorder.outbox import Outbox
from tapdiff.tap.recorder.proxy_auth import Gate
from tapdiff.tap.recorder.sightings import CrashAlarm, Sightings
from tapdiff.tap.recorder.upstream_proxy import CorporateProxy

_WANTED_FILES = 65_536  # each stream takes two, and a shell often allows 1,024 or 256


@dataclass(frozen=True)
class Tap:
    recorder: Recorder
    sightings: Sightings


class Proxy:
    """Making one checks the settings and changes nothing. Only one may run in a process at a time."""

    def __init__(self, listeners: Sequence[Listener], hosts: Sequence[str], private_cas: Sequence[Path]) -> None:
        self.taps: dict[Listener, Tap] = {}
        self.ca_variables: dict[str, str] = {}  # what makes an app trust this run's CA, while the proxy runs
        self._modes = {_mode(listener): listener for listener in listeners}
        self._hosts = [host_pattern(host) for host in hosts]
        self._roots = trust.upstream_roots(private_cas)
        self._corporate = CorporateProxy(listeners)
        self._server = proxyserver.Proxyserver()  # type: ignore[no-untyped-call]

    @property
    def open_connections(self) -> int:
        return len(self._server.connections)

    @contextlib.asynccontextmanager
    async def running(self, outboxes: Mapping[Listener, Outbox], alarms: Alarms) -> AsyncIterator[None]:
        for mode, listener in self._modes.items():
            self.taps[listener] = Tap(Recorder(outboxes[listener], mode, self._hosts), Sightings(mode, alarms))
        _allow_more_files()
        async with contextlib.AsyncExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tapdiff-")))
            stack.enter_context(chunk_runs())
            crashes = CrashAlarm(alarms)
            logging.getLogger().addHandler(crashes)
            stack.callback(logging.getLogger().removeHandler, crashes)
            stack.push_async_callback((await self._start(folder)).done)
            stack.push_async_callback(self._hang_up)
            for mode, listener in self._modes.items():
                # mitmproxy's own listeners would bind later, open a UDP port too, and queue only 100 connections.
                accept = partial(self._accept, ServerInstance.make(mode, self._server))
                stack.callback((await asyncio.start_server(accept, sock=listener.socket, backlog=BACKLOG)).close)
                stack.callback(self.taps[listener].recorder.stop)
            yield

    async def _accept(
        self, server: ServerInstance[ProxyMode], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with contextlib.suppress(asyncio.CancelledError):  # early 3.12 releases would print it at exit
            await server.handle_stream(reader, writer)

    async def _hang_up(self) -> None:
        """Clients learn at once that the proxy has gone, and get what was already written to them."""
        for handler in list(self._server.connections.values()):
            await handler.on_timeout()
        for _ in range(100):
            await asyncio.sleep(0.01)
            if not self._server.connections:
                return

    async def _start(self, folder: Path) -> master.Master:
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)  # as Master.run does
        (folder / "upstream.pem").write_bytes(self._roots)
        reverse = [f"{bracketed(to.host)}:{to.port}" for listener in self.taps if (to := listener.upstream)]
        with tempfile.TemporaryDirectory(dir=folder) as keys:  # the CA's key stays in memory only
            running = master.Master(options.Options(confdir=keys, server=False))
            running.addons.add(  # type: ignore[no-untyped-call]
                self._server,
                next_layer.NextLayer(),
                tlsconfig.TlsConfig(),
                disable_h2c.DisableH2C(),
                Gate(self._modes),
                Upkeep(),
                *(addon for tap in self.taps.values() for addon in (tap.recorder, tap.sightings)),
                PassThrough(),
                self._corporate,
            )
            running.options.update(  # type: ignore[no-untyped-call]
                allow_hosts=[*self._hosts, *map(host_pattern, reverse)] if self._hosts else [],
                ssl_verify_upstream_trusted_ca=str(folder / "upstream.pem"),
                ssl_verify_upstream_trusted_confdir=ssl.get_default_verify_paths().capath,
                **OPTIONS,
            )
            await running.running()
            ca = (Path(keys) / "mitmproxy-ca-cert.pem").read_bytes()
        if any(listener.upstream is None for listener in self.taps):
            self.ca_variables = trust.app_variables(ca, folder)
        return running


def _mode(listener: Listener) -> ProxyMode:
    kind = f"reverse:{listener.upstream.origin}" if listener.upstream else "regular"
    return ProxyMode.parse(f"{kind}@{listener.port}")


def _allow_more_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_FILES if hard == resource.RLIM_INFINITY else min(hard, _WANTED_FILES)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):  # macOS has a lower limit than it admits
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
