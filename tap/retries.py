"""What OpenAI's SDKs retry, and how long a server asks them to wait."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

from tapdiff.tap.exchange import header

RETRY_HEADERS = {"retry-after-ms": 0.001, "retry-after": 1.0}  # seconds in each one's unit; the SDKs prefer the first
TIMEOUT_STATUSES = (408, 504, 522, 524)  # the last two are Cloudflare's


def is_retried_status(status: int | None) -> bool:
    return status is not None and (status in (408, 409, 429) or status >= 500)


def is_retried(status: int | None, response_headers: Sequence[tuple[str, str]]) -> bool:
    """Return whether the SDKs retry this response. The server's `x-should-retry` overrules an error's status."""
    advice = header(response_headers, "x-should-retry")
    return advice == "true" if advice in ("true", "false") and (status or 0) >= 400 else is_retried_status(status)


def retry_after(response_headers: Sequence[tuple[str, str]], now: float) -> float | None:
    """Return the seconds that the server asks the client to wait, if it says."""
    for name, unit in RETRY_HEADERS.items():
        with suppress(ValueError):
            if math.isfinite(seconds := float(header(response_headers, name) or "") * unit):
                return max(seconds, 0)
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(header(response_headers, "retry-after") or "")
        return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now, 0)  # an HTTP date is always in GMT
    return None
