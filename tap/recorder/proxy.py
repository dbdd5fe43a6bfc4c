"""mitmproxy, run in this process with only the addons that forwarding needs."""

import asyncio
import contextlib
import logging
import resource
import ssl
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mitmproxy import certs, master, options
from mitmproxy.addons import disable_h2c, next_layer, tlsconfig
from mitmproxy.proxy.mode_specs import ProxyMode

from tapdiff.tap.recorder import trust
from tapdiff.tap.recorder.addon import Recorder
from tapdiff.tap.recorder.decryption import Decryption
from tapdiff.tap.recorder.diagnostics import ConnectionStats, CrashHandler, ErrorReporter
from tapdiff.tap.recorder.forwarding import LabelRemoval, Rerouting, Transparency
from tapdiff.tap.recorder.listener import BACKLOG, Listener, is_loopback
from tapdiff.tap.recorder.mitmproxy_internals.chunks import chunk_runs
from tapdiff.tap.recorder.mitmproxy_internals.patches import OPTIONS, ConnectionPatches, PassThrough
from tapdiff.tap.recorder.mitmproxy_internals.server import ProxyServer
from tapdiff.tap.recorder.model_apis import ModelApis
from tapdiff.tap.recorder.outbox import Outbox
from tapdiff.tap.recorder.proxy_auth import ProxyAuth
from tapdiff.tap.recorder.upstream_proxy import UpstreamProxy

_WANTED_FILES = 65_536  # each stream takes two, and a shell often allows 1,024 or 256


@dataclass(frozen=True)
class ListenerAddons:
    recorder: Recorder
    stats: ConnectionStats


class Proxy:
    """Making one checks the settings and changes nothing. Only one may run in a process at a time.

    With `playback`, a forward listener sends the requests for any model API there.
    """

    def __init__(
        self,
        listeners: Sequence[Listener],
        apis: ModelApis,
        errors: ErrorReporter,
        private_cas: Sequence[Path] = (),
        playback: Listener | None = None,
    ) -> None:
        self.addons: dict[Listener, ListenerAddons] = {}  # of the listeners that are recorded
        self.ca_variables: dict[str, str] = {}  # what makes an app trust this run's CA, while the proxy runs
        self._modes = {_mode(listener): listener for listener in listeners}
        self._apis = apis
        self._errors = errors
        self._rerouting = [Rerouting(apis, playback)] if playback else []
        # Under `serve`, the upstream of a reverse listener is the playback too.
        own_servers = [playback, *(listener.upstream for listener in listeners)] if playback else []
        self._label_removal = LabelRemoval({(server.host, server.port) for server in own_servers if server})
        self._roots = trust.upstream_roots(private_cas)
        self._upstream_proxy = UpstreamProxy(listeners)
        self._server = ProxyServer()
        # An app that takes a private CA from the variables takes ours from them too. Its model may be behind that CA.
        private_roots = trust.private_roots(private_cas, of_environment=not apis.environment_names_one)
        self.decryption = Decryption(apis, private_roots, self._upstream_proxy, errors, offline=bool(playback))

    @property
    def open_connections(self) -> int:
        return self._server.open_connections

    @property
    def open_calls(self) -> int:
        return sum(addons.recorder.open_calls for addons in self.addons.values())

    def expect_interruption(self) -> None:
        for addons in self.addons.values():
            addons.recorder.expect_interruption()

    @contextlib.asynccontextmanager
    async def running(self, outboxes: Mapping[Listener, Outbox]) -> AsyncIterator[None]:
        for mode, listener in self._modes.items():
            if listener in outboxes:
                recorder = Recorder(outboxes[listener], self._apis, mode)
                self.addons[listener] = ListenerAddons(recorder, ConnectionStats(mode, self._errors))
        _allow_more_files()
        async with contextlib.AsyncExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tapdiff-")))
            stack.enter_context(chunk_runs())
            crashes = CrashHandler(self._errors)
            logging.getLogger().addHandler(crashes)
            stack.callback(logging.getLogger().removeHandler, crashes)
            stack.push_async_callback((await self._start(folder)).done)
            stack.push_async_callback(self._server.close_connections)
            for mode, listener in self._modes.items():
                stack.callback((await self._server.listen(mode, listener.socket, BACKLOG)).close)
            for addons in self.addons.values():
                stack.callback(addons.recorder.stop)
            yield

    async def _start(self, folder: Path) -> master.Master:
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)  # as Master.run does
        self.decryption.own_roots = folder / trust.OWN_ROOTS
        self.decryption.own_roots.mkdir()
        (folder / "upstream.pem").write_bytes(self._roots)
        with tempfile.TemporaryDirectory(dir=folder) as keys:  # the CA's key stays in memory only
            certs.CertStore.create_store(
                Path(keys), options.CONF_BASENAME, options.KEY_SIZE, trust.CA_NAME, trust.CA_NAME
            )
            running = master.Master(options.Options(confdir=keys, server=False))
            running.addons.add(  # type: ignore[no-untyped-call]
                self._server.addon,
                self.decryption,
                next_layer.NextLayer(),
                tlsconfig.TlsConfig(),
                disable_h2c.DisableH2C(),
                ProxyAuth(self._modes),
                ConnectionPatches(),
                *(addon for addons in self.addons.values() for addon in (addons.recorder, addons.stats)),
                PassThrough(),
                Transparency(),
                *self._rerouting,
                self._label_removal,
                self._upstream_proxy,
            )
            running.options.update(  # type: ignore[no-untyped-call]
                ssl_verify_upstream_trusted_ca=str(folder / "upstream.pem"),
                ssl_verify_upstream_trusted_confdir=ssl.get_default_verify_paths().capath,
                # It refuses sloppy headers that the app would accept. Other machines could smuggle requests with them.
                validate_inbound_headers=not all(is_loopback(listener.host) for listener in self._modes.values()),
                **OPTIONS,
            )
            await running.running()
            ca = (Path(keys) / "mitmproxy-ca-cert.pem").read_bytes()
        if any(listener.upstream is None for listener in self._modes.values()):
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
