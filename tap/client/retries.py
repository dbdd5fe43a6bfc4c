"""Whether and when a call is tried again."""

import math
from contextlib import suppress
from email.utils import parsedate_to_datetime

from tapdiff.tap.exchange import Exchange, header

LONGEST_WAIT = 120.0
_FIRST_WAIT = 0.5
_PASSING = (408, 409, 429, 500, 502, 503, 504, 529)


def wait_before_retry(exchange: Exchange, retries: int, now: float) -> float | None:
    """Seconds, or None for no retry. A call that timed out may have been billed, and is not sent twice."""
    if exchange.status not in _PASSING or header(exchange.response_headers, "x-should-retry") == "false":
        return None
    if b"insufficient_quota" in exchange.response_body:  # a 429 that no waiting cures
        return None
    asked = asked_wait(exchange, now)
    if asked is None:
        return _FIRST_WAIT * 2.0 ** min(retries, 6)
    return asked if asked <= LONGEST_WAIT else None


def asked_wait(exchange: Exchange, now: float) -> float | None:
    headers = exchange.response_headers
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(header(headers, name) or "") * unit):
                return max(seconds, 0)
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(header(headers, "retry-after") or "").timestamp() - now, 0)
    return None
