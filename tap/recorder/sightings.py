"""What reached a listener besides model calls: the evidence for why a capture is empty."""

import logging
from collections import Counter

from mitmproxy import connection, http, tls
from mitmproxy.proxy import layer, layers
from mitmproxy.proxy.mode_specs import ProxyMode, ReverseMode

from tapdiff.tap.recorder.alarms import Alarms
from tapdiff.tap.recorder.messages import count_host


class Sightings:
    """An addon for one listener. It goes after mitmproxy's NextLayer."""

    def __init__(self, mode: ProxyMode, alarms: Alarms) -> None:
        self.name = f"sightings-{id(self)}"
        self.connections = 0
        self.without_password = 0
        self.tunnelled: Counter[str] = Counter()  # hosts that were not decrypted
        self.distrusted: Counter[str] = Counter()  # hosts for which a client refused our certificate
        self._mode = mode
        self._alarms = alarms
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

    def next_layer(self, data: layer.NextLayer) -> None:
        context = data.context
        if context.client.proxy_mode is self._mode and context.server.address and type(data.layer) is layers.TCPLayer:
            count_host(self.tunnelled, context.server.address[0])

    def tls_failed_client(self, data: tls.TlsData) -> None:
        client, server = data.context.client, data.context.server
        if client.proxy_mode is not self._mode:
            return
        host = client.sni or (server.address[0] if server.address else "the proxy")
        count_host(self.distrusted, host)
        who = f"The client {agent}" if (agent := self._agents.get(client.id)) else "A client"
        if isinstance(self._mode, ReverseMode):
            self._alarms.sound(f"{who} spoke TLS to the recorder. Its base URL must begin with http://, not https://.")
        else:
            self._alarms.sound(
                f"{who} broke off TLS with {host}: it does not trust the recorder's CA. Have it read SSL_CERT_FILE "
                "or NODE_EXTRA_CA_CERTS, or record with --upstream, which needs no CA. "
                "If that host is no model API, leave it undecrypted by naming those that are with --host."
            )


class CrashAlarm(logging.Handler):
    """mitmproxy logs an error in itself or an addon and goes on. Only the kind is told: its words may hold a secret."""

    def __init__(self, alarms: Alarms) -> None:
        super().__init__(logging.ERROR)
        self._alarms = alarms

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[0] and issubclass(record.exc_info[0], Exception):
            self._alarms.sound(f"The proxy failed on a connection with {record.exc_info[0].__name__}.")
