"""The records of the raw log. They are the capture format: add only fields with defaults, and rename nothing."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

# Headers that one tapdiff command leaves in the traffic for another.
REPLAY_HEADER = "x-tapdiff-replay-of"  # on a request of `replay`: the id of the call that it repeats
SERVED_HEADER = "x-tapdiff-recorded-call"  # on a response of `serve`: the call that it comes from
MATCH_HEADER = "x-tapdiff-match"  # on a response of `serve`: "exact", "near" or "forwarded"
NO_RECORDED_ANSWER = "no_recorded_answer"  # the code of the error with which `serve` refuses a request
SNAPSHOT_HEADER = "x-tapdiff-snapshot"  # on a response read from a snapshot, which has no times
CONCURRENT = "concurrent"  # its value where the call overlapped another continuation of the same response

# Headers with which an app says where a call comes from. The recorder stores them, and does not forward them.
TEST_HEADER = "x-tapdiff-test"  # a pytest node id, or any other label
CALL_SITE_HEADER = "x-tapdiff-call-site"  # path:line
PAIR_HEADER = "x-tapdiff-pair"  # calls with equal values pair
LABEL_HEADERS = (TEST_HEADER, CALL_SITE_HEADER, PAIR_HEADER)

type Headers = list[tuple[str, str]]

# How the transport ended. Whether the answer is whole is for the protocol to say: a client that hangs up
# right after the last event has "client-closed" and a complete answer.
type Ending = Literal[
    "complete",
    "client-closed",
    "upstream-closed",
    "no-connection",  # refused, unresolvable, or TLS failed
    "timeout",
    "interrupted",  # the recorder was stopped or killed first, or the call is still in flight
    "unknown",  # an imported format that does not say
]

# What the recording failed to keep. A gap is never the server's fault.
type Gap = Literal["request-body", "response-body"]


class Exchange(Struct, tag="exchange", kw_only=True, omit_defaults=True):
    """One HTTP request and whatever came back. Bodies have their content encoding undone."""

    id: str
    # Sorts the capture. Recorded: nanoseconds since the epoch. Imported: file number << 32 | entry number.
    order: int
    source: str | None = None  # the imported file's path as given
    started_at: float | None = None  # seconds since the epoch
    method: str
    url: str  # empty for a pasted response that came without its request
    http_version: str | None = None
    # Set for a call made over a WebSocket, and the same for all calls of one connection. The request body is then
    # the client's message, and each piece of the response body is one message of the server.
    socket: str | None = None
    request_headers: Headers = []
    request_body: bytes = b""
    status: int | None = None
    response_headers: Headers = []
    response_body: bytes = b""
    # The response body as it arrived: each piece's length, and microseconds since the request. Empty if unknown.
    piece_sizes: list[int] = []
    piece_times_us: list[int] = []
    headers_ms: float | None = None  # from the request to the response's headers
    total_ms: float | None = None
    ending: Ending = "unknown"
    failure: str | None = None  # the transport's own words
    gaps: list[Gap] = []
    redacted: list[str] = []  # where secrets were replaced
    secret_digests: list[str] = []  # of the request's guessable secrets: see redact/keyed_digests.py
    # Written while the call was open, with the ending "interrupted". A later record with its id takes its place.
    in_flight: bool = False


class Notice(Struct, tag="notice", frozen=True, omit_defaults=True):
    """Something that a capture lacks, beyond any one exchange."""

    kind: Literal["unreadable-entry", "unreadable-file", "calls-lost", "damaged-log", "unfinished-log"]
    message: str
    count: int = 1


type Record = Exchange | Notice


def header(headers: Iterable[tuple[str, str]], name: str) -> str | None:
    """The first value of a header, given its name in lower case."""
    for key, value in headers:  # three times as fast as `next` on a generator
        if key.lower() == name:
            return value
    return None
