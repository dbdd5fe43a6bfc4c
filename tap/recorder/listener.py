"""A port that the recorder listens on, and where its traffic goes."""

import contextlib
import ipaddress
import os
import re
import secrets
import socket
import urllib.request
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from tapdiff.tap.errors import TapdiffError

LOOPBACK = "127.0.0.1"
BACKLOG = 4096
PROXY_USER = "tapdiff"


@dataclass(frozen=True)
class Upstream:
    scheme: str
    host: str
    port: int
    path: str

    @classmethod
    def parse(cls, base_url: str) -> Self:
        """No message repeats the URL, which may hold a password."""
        example = "such as https://api.openai.com/v1"
        try:
            parts = urlsplit(base_url.strip())
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
            host = parts.hostname.encode("idna").decode()
            if not re.fullmatch(r"[\w.:-]+", host):
                raise ValueError
        except ValueError:
            raise TapdiffError(f"a base URL needs http:// or https://, a host and a valid port, {example}") from None
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise TapdiffError(f"give the base URL without a user, password or query, {example}: the app sends those")
        return cls(parts.scheme, host, parts.port or (443 if parts.scheme == "https" else 80), parts.path.rstrip("/"))

    @property
    def origin(self) -> str:
        default = (self.scheme, self.port) in (("http", 80), ("https", 443))
        return f"{self.scheme}://{bracketed(self.host)}{'' if default else f':{self.port}'}"

    @property
    def base_url(self) -> str:
        return self.origin + self.path


class Listener:
    """A reverse proxy for `upstream`, or a forward proxy if there is none. The port is taken at once."""

    def __init__(self, upstream: Upstream | None, address: str | None = None, port: int = 0) -> None:
        self.upstream = upstream
        # Whoever can reach a forward proxy can reach everything behind it.
        self.password = secrets.token_hex(16) if address and not upstream else None
        address = (address or LOOPBACK).strip("[]")
        try:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            self.socket = socket.create_server((address, port), family=family, backlog=BACKLOG)
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "it is no address of this machine"
            raise TapdiffError(f"cannot listen on {bracketed(address)}:{port}: {reason}") from None
        # Accepted sockets inherit this, and asyncio does not set it on them. Without it, an event can wait 40 ms.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.host: str = self.socket.getsockname()[0]
        self.port: int = self.socket.getsockname()[1]
        if upstream and self.is_at(upstream.host, upstream.port):
            self.socket.close()
            raise TapdiffError(f"{upstream.origin} is the recorder itself: give the URL of the real server")

    @property
    def on_every_address(self) -> bool:
        return ipaddress.ip_address(self.host).is_unspecified

    @property
    def url(self) -> str:
        """What a client on this machine uses: its base URL, or its proxy."""
        host = self.host if not self.on_every_address else "::1" if ":" in self.host else LOOPBACK
        login = f"{PROXY_USER}:{self.password}@" if self.password else ""
        return f"http://{login}{bracketed(host)}:{self.port}{self.upstream.path if self.upstream else ''}"

    def is_at(self, host: str, port: int) -> bool:
        local = is_loopback(host) and (self.on_every_address or (host == "localhost" and is_loopback(self.host)))
        return port == self.port and (host == self.host or local)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def no_proxy_covers(no_proxy: str, host: str, port: int) -> bool:
    """Return whether a value of NO_PROXY names a host: by its name, its domain, or its address or network."""
    for entry in no_proxy.split(","):
        with contextlib.suppress(ValueError):  # most entries, and most hosts, are names
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    by_name = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    return bool(by_name(f"{host}:{port}", {"no": no_proxy.strip().replace("*.", ".")}))
