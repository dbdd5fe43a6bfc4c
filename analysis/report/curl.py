"""A captured request as a cURL command for a POSIX shell."""

import re
import shlex

from tapdiff.analysis.report.escaping import one_line, printable
from tapdiff.tap.exchange import Exchange, header
from tapdiff.tap.protocols import wire
from tapdiff.tap.redact.values import ANY_MARK, MARK

_TOKEN = re.compile(r"[A-Za-z0-9_][\w.-]*", re.ASCII)  # cURL would read a header that starts with @ from a file
_OPENAI = re.compile(r"https://api\.openai\.com(?::443)?/", re.IGNORECASE)
_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
# cURL sets these itself, or they describe the recorded connection. The body's content encoding is already undone.
_LEFT_OUT = re.compile(
    r"host|content-length|(?:accept|content|transfer)-encoding|connection|keep-alive|te|upgrade|expect|cookie2?"
    r"|proxy-.*|sec-websocket-.*|x-stainless-.*|x-tapdiff-.*"
)
_PLAIN_ASCII = bytes(range(0x20, 0x7F))
_LONGEST_ARGUMENT = 100_000  # Linux refuses one of 128 KiB


def curl_command(exchange: Exchange) -> str:
    """Return the command. The key is `$OPENAI_API_KEY` for api.openai.com, and `$API_KEY` for any other host."""
    method, url, body = _over_http(exchange)
    to_openai = bool(_OPENAI.match(url))
    key = "OPENAI_API_KEY" if to_openai else "API_KEY"
    target = _with_variable(url, key) if url.lower().startswith(("http://", "https://")) else '"$URL"'
    flags = ["--no-buffer", *["--globoff"] * any(mark in url for mark in "[]{}")]
    if method != ("POST" if body else "GET"):
        flags.append("--head" if method == "HEAD" else f"-X {shlex.quote(one_line(method))}")
    lines = [f"curl {' '.join(flags)} {target}"]
    for name, value in _headers(exchange, to_openai, bool(body)):
        if name.lower() == "authorization" and value == MARK:  # a cassette masks the scheme with the key
            value = f"Bearer {MARK}"
        # A captured name must not choose which of the user's variables is sent.
        variable = key if name.lower() in _KEY_HEADERS else "KEY_FOR_" + re.sub(r"\W", "_", name).upper()
        lines.append("-H " + _with_variable(f"{name}: {value}" if value else f"{name};", variable))
    if body:
        text = body.decode(errors="surrogateescape")
        if len(body) <= _LONGEST_ARGUMENT and _can_be_pasted(text):
            lines.append(f"--data-raw {shlex.quote(text)}")
        else:
            lines[0] = f"{_printf(text)} | {lines[0]}"
            lines.append("--data-binary @-")
    return " \\\n  ".join(lines)


def _over_http(exchange: Exchange) -> tuple[str, str, bytes]:
    """Return the method, URL and body. A WebSocket message becomes the equivalent streamed POST."""
    if not exchange.socket:
        return exchange.method, exchange.url, exchange.request_body
    message = wire.mapping(wire.parse(exchange.request_body))
    fields = {key: value for key, value in message.items() if key not in ("type", "stream_id")}
    return "POST", re.sub("^ws", "http", exchange.url), wire.to_json(fields | {"stream": True}).encode()


def _headers(exchange: Exchange, to_openai: bool, has_body: bool) -> list[tuple[str, str]]:
    sent = exchange.request_headers
    headers = [
        (name, value) for name, value in sent if _TOKEN.fullmatch(name) and not _LEFT_OUT.fullmatch(name.lower())
    ]
    if to_openai and header(headers, "authorization") is None:  # cassettes often drop it
        headers.append(("Authorization", f"Bearer {MARK}"))
    if has_body and header(headers, "content-type") is None:
        headers.append(("Content-Type", "application/json"))
    return headers


def _with_variable(text: str, variable: str) -> str:
    return f'"${variable}"'.join(shlex.quote(piece) if piece else "" for piece in ANY_MARK.split(one_line(text)))


def _can_be_pasted(text: str) -> bool:
    """A shell's line editor may act on a tab. Only what is not plain ASCII needs a closer look."""
    rest = text.encode(errors="surrogatepass").translate(None, _PLAIN_ASCII).decode(errors="surrogatepass")
    return "\t" not in rest and printable(rest) == rest


def _printf(text: str) -> str:
    """Return a command that writes the exact bytes. It is built into the shell, so its argument has no limit."""

    def octal(found: re.Match[str]) -> str:
        if _can_be_pasted(found[0]):
            return found[0]
        return "".join(f"\\0{byte:03o}" for byte in found[0].encode(errors="surrogateescape"))

    if _can_be_pasted(text):
        return f"printf %s {shlex.quote(text)}"
    return "printf %b " + shlex.quote(re.sub(r"[^ -~]", octal, text.replace("\\", "\\\\")))
