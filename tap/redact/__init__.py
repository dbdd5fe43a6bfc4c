"""Credentials out of an exchange, before it reaches the disk. docs/secrets.md says what counts as one."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange, Headers, header
from tapdiff.tap.redact.bodies import credential_spans, message_spans
from tapdiff.tap.redact.deltas import find_streamed_texts, outside, spans_across
from tapdiff.tap.redact.echoes import Secrets, error_in
from tapdiff.tap.redact.headers import redact_headers, redact_urls
from tapdiff.tap.redact.patterns import pattern_ranges, pattern_spans
from tapdiff.tap.redact.spans import MARK, Span, cut, resize

__all__ = ["MARK", "compile_patterns", "redact"]


def compile_patterns(expressions: Iterable[str]) -> list[re.Pattern[bytes]]:
    """The user's own regular expressions, as given to `--redact`."""
    patterns = []
    for number, expression in enumerate(expressions, 1):
        try:
            patterns.append(re.compile(expression.encode(errors="surrogateescape")))
        except re.error as error:  # the expression may be the secret itself, so it is not shown
            raise TapdiffError(f"--redact pattern {number} is not a regular expression: {error}") from None
    return patterns


def redact(exchange: Exchange, patterns: Sequence[re.Pattern[bytes]] = ()) -> Exchange:
    """A copy with each credential, each echo of one and each match of `patterns` replaced by MARK."""
    secrets = Secrets()
    # Every place that holds credentials is read first, since any other place may echo them.
    url = redact_urls(exchange.url, secrets)
    failure = exchange.failure and redact_urls(exchange.failure, secrets)
    sent = redact_headers(exchange.request_headers, secrets)
    received = redact_headers(exchange.response_headers, secrets)
    request, response = exchange.request_body, exchange.response_body
    in_request = credential_spans(request, header(exchange.request_headers, "content-type"), secrets)
    if exchange.socket:
        in_response = message_spans(response, exchange.piece_sizes, secrets)
    else:
        in_response = credential_spans(response, header(exchange.response_headers, "content-type"), secrets)

    secrets.add_provider_keys(request)
    secrets.add_provider_keys(_texts(url, failure, sent, received))
    secrets.add_provider_keys(response, is_answer=True)
    error = error_in(response, exchange.status)
    if error:
        secrets.add_quoted_keys(error)

    failed = error is not None
    in_request += secrets.echoes(request) + pattern_spans(request, patterns)
    repeated = secrets.echoes(response, failed=failed) + pattern_spans(response, patterns)
    if patterns or in_request or in_response or repeated:  # a model can only spell out a credential that it was given
        texts = find_streamed_texts(response, exchange.piece_sizes if exchange.socket else None)
        repeated = outside(texts, repeated)
        for deltas in texts:
            repeated += spans_across(
                response, deltas, lambda text: [*secrets.ranges(text), *pattern_ranges(text, patterns)]
            )
    in_response += repeated

    def scrub(text: str, *, failed: bool = False) -> str:
        if not secrets and not patterns:
            return text
        raw = text.encode(errors="backslashreplace")
        spans: list[Span] = secrets.echoes(raw, failed=failed) + pattern_spans(raw, patterns)
        return cut(raw, spans).decode(errors="replace") if spans else text

    clean = replace(
        exchange,
        url=scrub(url),
        failure=failure and scrub(failure, failed=True),
        request_headers=[(name, scrub(value)) for name, value in sent],
        response_headers=[(name, scrub(value, failed=failed)) for name, value in received],
        request_body=cut(request, in_request),
        response_body=cut(response, in_response),
        piece_sizes=resize(exchange.piece_sizes, in_response),
    )
    clean.redacted = list(dict.fromkeys([*exchange.redacted, *_changes(exchange, clean)]))
    return clean


def _texts(url: str, failure: str | None, *sides: Headers) -> bytes:
    values = [url, failure or "", *(value for headers in sides for _, value in headers)]
    return "\n".join(values).encode(errors="replace")


def _changes(old: Exchange, new: Exchange) -> list[str]:
    places = [
        place
        for place in ("url", "request_body", "response_body", "failure")
        if getattr(old, place) != getattr(new, place)
    ]
    for side in ("request_headers", "response_headers"):
        pairs = zip(getattr(old, side), getattr(new, side), strict=True)
        places += [f"{side}.{name.lower()}" for (name, before), (_, after) in pairs if before != after]
    return places
