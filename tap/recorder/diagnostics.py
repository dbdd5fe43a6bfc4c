"""What goes wrong during a recording, reported without blocking the proxy on a terminal or a disk."""

import contextlib
import logging
import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from mitmproxy import connection, http, tls
from mitmproxy.proxy.mode_specs import ProxyMode, ReverseMode

from tapdiff.tap.exchange import Notice
from tapdiff.tap.recorder.messages import count_host
from tapdiff.tap.store.log import LogWriter

MAX_MESSAGES = 50  # each takes a thread, and an app may fail with any number of hosts


class ErrorReporter:
    """Prints each distinct message once, from a thread."""

    def __init__(self, print_message: Callable[[str], None]) -> None:
        self._print = print_message
        self._threads: dict[str, threading.Thread] = {}
        self._lock = threading.Lock()

    def report(self, message: str) -> None:
        with self._lock:
            if message not in self._threads and len(self._threads) < MAX_MESSAGES:
                self._threads[message] = threading.Thread(target=self._print, args=[message], daemon=True)
                self._threads[message].start()

    def wait(self) -> None:
        for thread in list(self._threads.values()):
            thread.join()


class LostCalls:
    """Counts lost calls, and marks the capture as incomplete.

    The marks go to a segment that is opened at the start. So it already has a block if the disk fills up. If
    even that cannot be written, or the recorder is killed, the segment stays unfinished, which is a mark too.
    """

    def __init__(self, capture: Path, errors: ErrorReporter) -> None:
        self.counts: Counter[str] = Counter()
        self._capture = capture
        self._errors = errors
        self._log = LogWriter(capture)
        self._log.write([])
        self._counting = threading.Lock()
        self._writing = threading.Lock()
        self._first_marks: list[threading.Thread] = []

    def add(self, cause: str, count: int = 1) -> None:
        with self._counting:
            if cause not in self.counts:
                self._errors.report(f"Calls are being lost from {self._capture}: {cause}. Traffic is still forwarded.")
                self._first_marks.append(threading.Thread(target=self._mark, args=[cause, 1], daemon=True))
                self._first_marks[-1].start()
            self.counts[cause] += count

    def close(self) -> None:
        for thread in self._first_marks:
            thread.join()
        for cause, count in self.counts.items():
            if count > 1:
                self._mark(cause, count - 1)
        with contextlib.suppress(OSError):
            self._log.close()

    def _mark(self, cause: str, count: int) -> None:
        with self._writing, contextlib.suppress(OSError):
            self._log.write([Notice("calls-lost", f"the recorder lost calls: {cause}", count)])


class ConnectionStats:
    """An addon that counts one listener's connections, to explain an empty capture."""

    def __init__(self, mode: ProxyMode, errors: ErrorReporter) -> None:
        self.name = f"connection-stats-{id(self)}"
        self.connections = 0
        self.without_password = 0
        self.distrusted: Counter[str] = Counter()  # hosts for which a client refused our certificate
        self._mode = mode
        self._errors = errors
        self._agents: dict[str, str] = {}

    def client_connected(self, client: connection.Client) -> None:
        self.connections += client.proxy_mode is self._mode

    def client_disconnected(self, client: connection.Client) -> None:
        self._agents.pop(client.id, None)

    def http_connect(self, flow: http.HTTPFlow) -> None:
        self.requestheaders(flow)
        self._agents[flow.client_conn.id] = flow.request.headers.get("user-agent", "").partition(" ")[0][:40]

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        self.without_password += flow.client_conn.proxy_mode is self._mode and flow.response is not None

    def tls_failed_client(self, data: tls.TlsData) -> None:
        client, server = data.context.client, data.context.server
        if client.proxy_mode is not self._mode:
            return
        host = client.sni or (server.address[0] if server.address else "the proxy")
        count_host(self.distrusted, host)
        who = f"The client {agent}" if (agent := self._agents.get(client.id)) else "A client"
        if isinstance(self._mode, ReverseMode):
            self._errors.report(f"{who} used HTTPS to reach the recorder. Its base URL must begin with http://.")
        else:
            self._errors.report(
                f"{who} rejected the recorder's certificate for {host}. Make it read SSL_CERT_FILE "
                "or NODE_EXTRA_CA_CERTS, or record with --upstream, which needs no CA. "
                "If that host is not a model API, list your model APIs with --host."
            )


class CrashHandler(logging.Handler):
    """Reports an exception that mitmproxy logged and survived, by type alone: its message may hold a secret."""

    def __init__(self, errors: ErrorReporter) -> None:
        super().__init__(logging.ERROR)
        self._errors = errors

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[0] and issubclass(record.exc_info[0], Exception):
            self._errors.report(f"The proxy failed on a connection with {record.exc_info[0].__name__}.")
