"""An exchange as HTTP."""

from tapdiff.analysis.report.escaping import one_line
from tapdiff.tap.exchange import Exchange, Headers


def http_bytes(exchange: Exchange) -> bytes:
    """The request, then the response. Each is a start line, its headers, an empty line and its body as stored."""
    version = exchange.http_version or "HTTP/1.1"
    request = _head(f"{exchange.method} {exchange.url} {version}", exchange.request_headers) + exchange.request_body
    if exchange.status is None and not exchange.response_body:
        return request
    response = _head(f"{version} {exchange.status or ''}", exchange.response_headers) + exchange.response_body
    return request + b"\n\n" * bool(exchange.request_body) + response


def _head(start: str, headers: Headers) -> bytes:
    return "\n".join(map(one_line, [start, *(f"{name}: {value}" for name, value in headers), "", ""])).encode()
