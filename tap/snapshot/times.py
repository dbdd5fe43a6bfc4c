"""A response body or stream event, less the clock readings and padding that differ on every call."""

import re
from typing import Any

_FIXED_TIME = 1_000_000_000  # in September 2001, which no real call has
_FIXED_EXPIRY = 4_000_000_000  # in 2096, so that a client finds nothing expired
_MOST_SECONDS = 100_000_000_000
_FIXED_DATE = "2001-09-09T01:46:40Z"

_TIME = re.compile(r"created|\w+_at|(?:create|update)Time")
_DATE = re.compile(r"\d{4}-\d\d-\d\dT")
_DROPPED = frozenset(
    [
        "obfuscation",
        "p",  # random padding, at OpenAI and at Azure
        "timings",
        "time_info",
        "latency_checkpoint",
        "queue_time",
        "prompt_time",
        "completion_time",
        "total_time",
        "request_id",
    ]
)
# What the API wraps its own fields in. Elsewhere a `created_at` may be the app's or the model's.
_ENVELOPES = frozenset(["response", "message", "data", "usage", "x_groq"])


def without_times(value: Any) -> Any:
    if type(value) is list:
        return list(map(without_times, value))
    if type(value) is not dict:
        return value
    return {
        key: without_times(member) if key in _ENVELOPES else _fixed(key, member)
        for key, member in value.items()
        if key not in _DROPPED
    }


def _fixed(key: str, value: Any) -> Any:
    """Return a constant of the same type for a time, since typed clients need the field."""
    if not value or not _TIME.fullmatch(key):
        return value
    if type(value) in (int, float):
        unit = 1000 if value > _MOST_SECONDS else 1  # a time in milliseconds is a finding, which must stay
        return type(value)(unit * (_FIXED_EXPIRY if key.startswith("expire") else _FIXED_TIME))
    return _FIXED_DATE if type(value) is str and _DATE.match(value) else value
