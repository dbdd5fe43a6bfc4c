"""tapdiff's own JSON Lines, in which any program can log a request and its response. docs/importing.md has the form."""

from collections.abc import Mapping
from urllib.parse import quote

import msgspec

from tapdiff.tap.exchange import CALL_SITE_HEADER, TEST_HEADER, Exchange, Headers
from tapdiff.tap.importers import pasted
from tapdiff.tap.importers.entry import (
    Unreadable,
    as_text,
    body_bytes,
    ending_of,
    epoch_seconds,
    header_list,
    http_method,
    missing_bodies,
)
from tapdiff.tap.protocols import wire


class _Line(msgspec.Struct):
    """Other keys are the user's own, and are left out."""

    request: dict[str, object] | None
    response: dict[str, object] | list[object] | str | None
    url: str | None = None
    method: str | None = None
    status: int | None = None
    error: str | None = None
    started_at: float | str | None = None
    duration_ms: float | None = None
    request_headers: dict[str, object] | None = None
    response_headers: dict[str, object] | None = None
    test: str | None = None
    call_site: str | None = None


def is_record(value: object) -> bool:
    fields = wire.mapping(value)
    has_body = pasted.is_request(fields.get("request")) or ("url" in fields and "request" in fields)
    return has_body and "response" in fields


def read_record(value: object, id: str) -> list[Exchange]:
    try:
        line = msgspec.convert(value, _Line, strict=False)
    except msgspec.ValidationError as error:  # it names types and keys, and no value
        raise Unreadable(f"not a request with its response: {error}") from None
    labels = label_headers({TEST_HEADER: line.test, CALL_SITE_HEADER: line.call_site})
    is_stream = isinstance(line.response, list)
    exchange = Exchange(
        id=id,
        order=0,
        started_at=line.started_at if isinstance(line.started_at, float) else epoch_seconds(line.started_at),
        method=http_method(line.method or "POST"),
        url=as_text(line.url),
        request_headers=header_list(line.request_headers) + labels,
        request_body=body_bytes(line.request),
        status=line.status,
        response_headers=header_list(line.response_headers),
        response_body=pasted.as_stream(wire.sequence(line.response)) if is_stream else body_bytes(line.response),
        total_ms=line.duration_ms,
        ending=ending_of(line.error),
        failure=line.error and as_text(line.error),
    )
    exchange.gaps = missing_bodies(exchange)
    return [exchange]


def label_headers(labels: Mapping[str, str | None]) -> Headers:
    return [(name, quote(as_text(label), safe="/:[] ")) for name, label in labels.items() if label]
