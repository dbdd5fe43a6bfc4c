"""The parts of HAR 1.2 that tapdiff reads, and its own `_tapdiff` extension.

Fields that the specification requires have defaults here, since real files leave them out.
"""

from typing import Annotated

from msgspec import Meta, Struct, field

from tapdiff.tap.exchange import Ending, Gap, Notice

RENAMED_PREFIX = "x-tapdiff-"  # before the name of a header that other readers would reject

type Time = Annotated[float, Meta(ge=-1e14, le=1e14)]
type Count = Annotated[int, Meta(ge=0, le=1 << 62)]


class NameValue(Struct, gc=False):
    name: str
    value: str | int | float | bool | list[str] | None = ""


type Header = NameValue | tuple[str, str]


class PostData(Struct, rename="camel"):
    mime_type: str | None = ""
    text: str | None = None
    params: list[NameValue] | None = None
    encoding: str | None = field(default=None, name="_encoding")


class HarRequest(Struct, rename="camel"):
    method: str
    url: str
    http_version: str | None = ""
    headers: list[Header] | None = None
    post_data: PostData | None = None
    body_size: int | None = -1


class Content(Struct, rename="camel"):
    size: int | None = 0
    mime_type: str | None = ""
    text: str | None = None
    encoding: str | None = None


class HarResponse(Struct, rename="camel"):
    status: int | None = 0
    http_version: str | None = ""
    headers: list[Header] | None = None
    content: Content | None = None
    error: str | None = field(default=None, name="_error")  # Chrome, mitmproxy
    failure_text: str | None = field(default=None, name="_failureText")  # Playwright


class Timings(Struct):
    send: Time | None = -1
    wait: Time | None = -1
    receive: Time | None = -1
    dns: Time | None = -1
    connect: Time | None = -1


class SocketMessage(Struct, gc=False):
    type: str  # "send" or "receive"
    time: Time | None = None  # seconds since the epoch
    opcode: int = 1
    data: str = ""  # base64 if the opcode is 2


class ServerEvent(Struct, rename="camel", gc=False):
    time: Time | None = None
    event_name: str = ""
    data: str | None = None  # left out of Chrome's sanitised export


class Extension(Struct, kw_only=True, omit_defaults=True):
    """What HAR has no place for, or cannot say is unknown. The names are those of `Exchange`."""

    id: str
    source: str | None = None
    started_at: Time | None = None
    socket: str | None = None
    piece_sizes: list[Count] = []
    piece_times_us: list[Count] = []
    headers_ms: Time | None = None
    total_ms: Time | None = None
    ending: Ending = "unknown"
    failure: str | None = None
    gaps: list[Gap] = []
    redacted: list[str] = []
    in_flight: bool = False
    url: str | None = None  # where it is not the valid absolute URL that HAR demands


class HarEntry(Struct, rename="camel"):
    request: HarRequest
    response: HarResponse | None = None
    started_date_time: str | None = None
    time: Time | None = None
    timings: Timings | None = None
    socket_messages: list[SocketMessage] | None = field(default=None, name="_webSocketMessages")
    server_events: list[ServerEvent] | None = field(default=None, name="_eventSourceMessages")
    extension: Extension | None = field(default=None, name="_tapdiff")


class LogExtension(Struct):
    notices: list[Notice] = []
