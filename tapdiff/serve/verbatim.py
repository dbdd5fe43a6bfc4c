"""Recorded responses that are served byte for byte, to a request that is equal apart from its bookkeeping fields.

They are those of other endpoints, such as embeddings or files, and of protocols that have no writer.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import sha256
from itertools import chain
from typing import NamedTuple
from urllib.parse import parse_qsl

from tapdiff.analysis.conversation.canonical import canonical_json
from tapdiff.serve.served_response import QUICK_RETRY, ServedResponse
from tapdiff.tap.exchange import Exchange, header
from tapdiff.tap.model import Call
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.read import test_of
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.routes import address, route
from tapdiff.tap.redact import MARK
from tapdiff.tap.redact.keyed_digests import changed_marks

BASE_PATH = "/v1"


def is_served_verbatim(call: Call) -> bool:
    has_no_writer = call.protocol is not None and adapter(call.protocol).writer() is None
    return (
        (has_no_writer or call.operation in ("other", "compact", "count", "prepare"))
        and call.status is not None
        and not call.gaps
    )


class _RecordedResponse(NamedTuple):
    exchange_id: str
    test: str | None
    url: str
    status: int
    content_type: str
    body: bytes
    secrets: Sequence[str]


class VerbatimIndex:
    def __init__(self, exchanges: Iterable[Exchange] = ()) -> None:
        self.played: set[str] = set()  # exchange ids
        self._by_key: dict[tuple[str, str, bytes], list[_RecordedResponse]] = defaultdict(list)
        self._by_id: dict[str, _RecordedResponse] = {}
        for exchange in sorted(exchanges, key=lambda one: one.order):
            kind = header(exchange.response_headers, "content-type") or ""
            kind = kind if kind and kind.isascii() and kind.isprintable() else "application/json"
            recorded = _RecordedResponse(
                exchange.id,
                test_of(exchange),
                exchange.url,
                exchange.status or 200,
                kind,
                exchange.response_body,
                exchange.secret_digests,
            )
            self._by_id[exchange.id] = recorded
            self._by_key[_key(exchange.method, exchange.url, exchange.request_body)].append(recorded)

    def respond(
        self, method: str, url: str, body: bytes, test: str | None = None, secrets: Sequence[str] = ()
    ) -> ServedResponse | None:
        """Return the responses to equal requests in order, and then the last again: a job that is polled stays done."""
        equal = self._by_key.get(_key(method, url, body), [])
        candidates = [each for each in equal if not changed_marks(secrets, each.secrets)] if secrets else equal
        candidates = [each for each in candidates if test and each.test == test] or candidates
        unplayed = (each for each in candidates if each.exchange_id not in self.played)
        found = next((each for each in chain(unplayed, reversed(candidates)) if _same_url(url, each.url)), None)
        return found and self.play(found.exchange_id)

    def play(self, exchange_id: str) -> ServedResponse | None:
        if (found := self._by_id.get(exchange_id)) is None:
            return None
        self.played.add(found.exchange_id)
        retry = QUICK_RETRY if found.status >= 400 else {}
        return ServedResponse(
            found.status, [found.body], {"content-type": found.content_type} | retry, source=exchange_id
        )


def _key(method: str, url: str, body: bytes) -> tuple[str, str, bytes]:
    if body.startswith(b"--"):  # a form, whose boundary is new each time
        body = body.replace(body.partition(b"\r\n")[0], b"")
    else:
        body = canonical_json(_without_bookkeeping(method, url, body).decode(errors="backslashreplace")).encode()
    return method, address(url).path.rpartition("/")[2], sha256(body).digest()


def _without_bookkeeping(method: str, url: str, body: bytes) -> bytes:
    """Return a model API's request less the fields that cannot change its answer, such as a user's id."""
    protocol = route(method, url).protocol
    if protocol is None or not (fields := wire.mapping(wire.parse(body))):
        return body
    for path, field in adapter(protocol).fields_by_path.items():
        if field.effect == "bookkeeping":
            outer, _, inner = path.partition(".")
            rest = {key: value for key, value in wire.mapping(fields.pop(outer, None)).items() if key != inner}
            fields |= {outer: rest} if inner and rest else {}
    return wire.to_json(fields).encode()


def _same_url(live: str, recorded: str) -> bool:
    """Return whether two URLs are equal apart from the base URL, credentials and Azure's API version."""
    ours, theirs = address(live), address(recorded)
    ignored = {"api-version", *(name for name, value in parse_qsl(theirs.query) if MARK in value)}
    queries = [sorted(pair for pair in parse_qsl(one.query) if pair[0] not in ignored) for one in (ours, theirs)]
    return theirs.path.endswith(ours.path.removeprefix(BASE_PATH)) and queries[0] == queries[1]
