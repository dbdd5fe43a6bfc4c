"""Recorded requests of any other kind, such as for embeddings or files. Only the very same request gets the answer."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from urllib.parse import parse_qsl

from tapdiff.analysis.conversation.canonical import canonical_json
from tapdiff.serve.replies import QUICK_RETRY, Reply
from tapdiff.tap.exchange import Exchange, header
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.routes import address
from tapdiff.tap.redact import MARK

BASE_PATH = "/v1"


def is_played_as_is(call: Call) -> bool:
    return call.operation in ("other", "compact", "count") and call.status is not None and not call.gaps


@dataclass
class _Recorded:
    url: str
    status: int
    content_type: str
    body: bytes
    played: bool = False


class Verbatim:
    def __init__(self, exchanges: Iterable[Exchange] = ()) -> None:
        self._recorded: dict[tuple[str, str, bytes], list[_Recorded]] = defaultdict(list)
        for exchange in sorted(exchanges, key=lambda one: one.order):
            kind = header(exchange.response_headers, "content-type") or ""
            kind = kind if kind and kind.isascii() and kind.isprintable() else "application/json"
            recorded = _Recorded(exchange.url, exchange.status or 200, kind, exchange.response_body)
            self._recorded[_key(exchange.method, exchange.url, exchange.request_body)].append(recorded)

    def answer(self, method: str, url: str, body: bytes) -> Reply | None:
        """Equal requests get their answers in order, and then the last again: a job that is polled stays done."""
        alike = self._recorded.get(_key(method, url, body), [])
        found = next((one for one in alike if not one.played and _same_place(url, one.url)), None)
        found = found or next((one for one in reversed(alike) if _same_place(url, one.url)), None)
        if found is None:
            return None
        found.played = True
        retry = QUICK_RETRY if found.status >= 400 else {}
        return Reply(found.status, [found.body], {"content-type": found.content_type} | retry)


def _key(method: str, url: str, body: bytes) -> tuple[str, str, bytes]:
    if body.startswith(b"--"):  # a form, whose boundary is new each time
        body = body.replace(body.partition(b"\r\n")[0], b"")
    else:
        body = canonical_json(body.decode(errors="backslashreplace")).encode()
    return method, address(url).path.rpartition("/")[2], sha256(body).digest()


def _same_place(live: str, recorded: str) -> bool:
    """Whatever the base URL was, and whichever credentials or version of Azure's API its query held."""
    ours, theirs = address(live), address(recorded)
    ignored = {"api-version", *(name for name, value in parse_qsl(theirs.query) if MARK in value)}
    queries = [sorted(pair for pair in parse_qsl(one.query) if pair[0] not in ignored) for one in (ours, theirs)]
    return theirs.path.endswith(ours.path.removeprefix(BASE_PATH)) and queries[0] == queries[1]
