"""What people paste into a bug report: a body alone, or the output of `curl -i` or `curl -v`."""

import re
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

from tapdiff.tap.content_encoding import is_text
from tapdiff.tap.exchange import Exchange, Headers, header
from tapdiff.tap.importers.entry import (
    EntryReader,
    NotTraffic,
    Unreadable,
    as_text,
    frame_events,
    json_bytes,
    missing_bodies,
    plain_body,
    status_code,
    unreadable,
)
from tapdiff.tap.protocols import wire

# A body with no final newline leaves the next status line right after its last brace.
_STATUS_LINE = re.compile(rb"(?:^|(?<=\}))(?:< )?(HTTP/\d(?:\.\d)?) (\d{3})\b[^\n\"]{0,200}\n", re.MULTILINE)
_HEADER_LINE = re.compile(rb"(?:< )?(?!data:|event:)([\w!#$%&'*+.^`|~-]+):[ \t]*([^\r\n]*)(?:\r*\n|\Z)")
_BLANK_LINE = re.compile(rb"(?:< ?)?[ \t]*\r*\n")
# curl's standard error lands anywhere in its buffered output, even in the middle of an event. No line of JSON ends so.
_CURL_METER = re.compile(rb"\r(?=[^\n]{46}[ \d-]{2}:[\d-]{2}:)(?:100[ \d.:kMG-]{75}\n|[ \d.:kMG-]{78})")
_CURL_REMARK = re.compile(
    rb'(?:^\* .*|\* [A-Z(][^"*{}\n]*|[{}] \[\d+ bytes data\]|^>(?: .*)?\r*)(?:\n|\Z)', re.MULTILINE
)
_CURL_ERROR = re.compile(rb'(curl: \((\d+)\) [^"\r\n]{0,300})\r?(?:\n|\Z)')
_CURL_REQUEST = re.compile(rb"^> ([A-Z]+) (\S+) HTTP/\S+\r*\n((?:> \S.*\n)*)", re.MULTILINE)
_FENCE = re.compile(rb"^```.*(?:\n|\Z)", re.MULTILINE)
_FIRST_EVENT = re.compile(rb"^(?:event:.*\n(?:id:.*\n)?data:|data: ?(?:\{|\[DONE\]))", re.MULTILINE)
_EVENT_LINE = re.compile(rb"(?:data|event|id|retry)?:")
_PADDED_LINE = re.compile(rb"(?:^|\}|\[DONE\])[ \t]++\r?$", re.MULTILINE)
_OUTPUT_START = re.compile(rb"[\r\n]*(?:HTTP/\d|event:|data: ?[{\[]|id: ?\S*\s+(?:data|event):|:|\* +(?:Host|Trying) )")
# As `curl --raw` and packet dumps show it. Pasting changes line ends, so the sizes themselves no longer hold.
_CHUNK_SIZE = re.compile(rb"(?:\A|\r?\n)[0-9a-fA-F]{1,6}(?:\r?\n|\Z)")
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
_CUT = (b"18", b"56", b"92")  # curl's exit codes for a partial body, a reset, and an HTTP/2 stream error
_RESPONSE_OBJECTS = ("response", "response.compaction", "chat.completion", "error")
_EVENT_PREFIXES = ("response.", "message_", "content_block_")
_PROMPT_FIELDS = frozenset({"input", "inputs", "messages", "request", "question"})
# What a trace or a log keeps beside a prompt, and no request has.
_RECORD_FIELDS = frozenset(
    {
        "id",
        "object",
        "type",
        "output",
        "outputs",
        "response",
        "completion",
        "choices",
        "usage",
        "timestamp",
        "created_at",
    }
)
_ERROR_FIELDS = frozenset({"error", "error_type", "type", "code", "status", "statusCode", "message", "request_id"})


def begins_as_output(text: bytes) -> bool:
    """Whether the text is a response from its first line on, rather than prose or code that holds one."""
    return bool(_OUTPUT_START.match(text))


def without_markup(text: bytes) -> bytes:
    """The inside of the Markdown code blocks, if there are any, with no common indentation."""
    blocks = _FENCE.split(text)
    if len(blocks) > 1:
        text = b"".join(blocks[1::2])
    if text.lstrip(b"\r\n").startswith((b" ", b"\t")):
        text = textwrap.dedent(text.decode("latin-1").replace("\r\n", "\n")).encode("latin-1")
    return text


def holds_output(text: bytes) -> bool:
    return bool(_STATUS_LINE.search(_CURL_METER.sub(b"", text)) or _FIRST_EVENT.search(text))


def read_text(text: bytes) -> Iterator[EntryReader]:
    text = _CURL_METER.sub(b"", text)
    text = _COLOUR.sub(b"", text) if is_text(text) else text
    statuses = list(_STATUS_LINE.finditer(text))
    if statuses:
        edges = [0, *(status.start() for status in statuses), len(text)]
        parts = [text[start:end] for start, end in pairwise(edges)]
        verbose = b""  # the latest part in which `curl -v` shows a request
        for number, (before, message) in enumerate(pairwise(parts), 1):
            verbose = before if _CURL_REQUEST.search(before) else verbose
            yield partial(_read_message, verbose, message, number == len(statuses))
    elif first := _FIRST_EVENT.search(text):
        start = 0 if _EVENT_LINE.match(text.lstrip()) else first.start()
        yield lambda id: [_with_body(_unknown_request(id), text[start:].lstrip())]


def read_values(values: list[object]) -> Iterator[EntryReader]:
    """Read JSON values: a stream's events as an SDK printed them, or bodies, each response perhaps after its request.

    Most of them must be such, or the file is something else. An `Unreadable` stands for a damaged line.
    """
    whole = [value for value in values if not isinstance(value, Unreadable)]
    if _is_stream(whole):
        yield partial(_read_events, whole, len(whole) < len(values))
        yield from (unreadable(value) for value in values if isinstance(value, Unreadable))
        return
    if not _most(whole, lambda value: _is_response(value) or is_request(value)):
        raise NotTraffic
    request = b""
    for value in values:
        if _is_response(value):
            yield partial(_read_bodies, request, json_bytes(value))
        elif request:
            yield partial(_read_bodies, request, b"")
        request = json_bytes(value) if is_request(value) else b""
        if not request and not _is_response(value):
            yield unreadable(value if isinstance(value, Unreadable) else Unreadable("not a request or a response"))
    if request:
        yield partial(_read_bodies, request, b"")


def _most(values: list[object], is_known: Callable[[object], bool]) -> bool:
    return bool(values) and 2 * sum(map(is_known, values)) >= len(values)


def _is_stream(values: list[object]) -> bool:
    """As in SSE, a stream may hold errors and events of unknown types."""
    if any(map(is_request, values)):
        return False
    if len(values) > 1 and all(map(_may_be_chunk, values)):
        ids = {wire.text(chunk.get("id") or chunk.get("responseId")) for chunk in map(wire.mapping, values)}
        if len(ids) == 1:
            return True
    return _most(values, _is_event)


def _event_name(value: object) -> str | None:
    fields = wire.mapping(value)
    return None if "choices" in fields else wire.text(fields.get("type"))


def _choices(value: object) -> list[wire.Object]:
    return [wire.mapping(choice) for choice in wire.sequence(wire.mapping(value).get("choices"))]


def _is_event(value: object) -> bool:
    """A chunk is known by its delta, since servers write all kinds of things in `object`."""
    fields, choices = wire.mapping(value), _choices(value)
    if "choices" in fields:
        has_delta = any("delta" in choice and not choice.get("message") for choice in choices)
        return has_delta or fields.get("object") in ("chat.completion.chunk", "")
    kind = _event_name(value) or ""
    return kind.startswith(_EVENT_PREFIXES) or (kind in ("error", "keepalive") and "sequence_number" in fields)


def _may_be_chunk(value: object) -> bool:
    """Perplexity's and Gemini's chunks look like whole responses. What tells is that they share an id."""
    return any("delta" in choice for choice in _choices(value)) or _has_candidates(wire.mapping(value))


def _has_candidates(fields: wire.Object) -> bool:
    candidates = map(wire.mapping, wire.sequence(fields.get("candidates")))
    return any("finishReason" in one or "parts" in wire.mapping(one.get("content")) for one in candidates)


def _is_response(value: object) -> bool:
    fields = wire.mapping(value)
    if fields.get("object") in _RESPONSE_OBJECTS or (fields.get("type") == "message" and "stop_reason" in fields):
        return True
    if fields.keys() & _PROMPT_FIELDS:  # a prompt beside its answer is a trace or a data set
        return False
    has_items = any("type" in wire.mapping(item) for item in wire.sequence(fields.get("output")))
    has_choices = any(choice.keys() & {"message", "text", "finish_reason"} for choice in _choices(value))
    is_empty = [] in (fields.get("choices"), fields.get("output")) and bool(fields.keys() & {"model", "usage"})
    return has_items or has_choices or is_empty or _has_candidates(fields) or _is_error(fields)


def _is_error(fields: wire.Object) -> bool:
    """A line of a log may have an `error` too, among its other fields."""
    error = fields.get("error")
    is_described = bool(wire.mapping(error).keys() & {"message", "code"})
    return is_described or (bool(error) and fields.keys() <= _ERROR_FIELDS) or fields.keys() == {"detail"}


def is_request(value: object) -> bool:
    fields = wire.mapping(value)
    if fields.keys() & _RECORD_FIELDS:
        return False
    has_prompt = isinstance(fields.get("messages"), list) or isinstance(fields.get("input"), str | list)
    has_contents = any("parts" in wire.mapping(content) for content in wire.sequence(fields.get("contents")))
    return (has_prompt and isinstance(fields.get("model"), str)) or has_contents


def _unknown_request(id: str) -> Exchange:
    return Exchange(id=id, order=0, method="POST", url="", gaps=["request-body"])


def _read_bodies(request: bytes, response: bytes, id: str) -> list[Exchange]:
    exchange = Exchange(id=id, order=0, method="POST", url="", request_body=request, response_body=response)
    exchange.gaps = missing_bodies(exchange)
    return [exchange]


def as_stream(events: list[object]) -> bytes:
    """Return the SSE body of events that an SDK has parsed."""
    return frame_events((_event_name(event), event) for event in events)


def _read_events(events: list[object], lacks_some: bool, id: str) -> list[Exchange]:
    exchange = _unknown_request(id)
    exchange.response_body = as_stream(events)
    exchange.gaps += ["response-body"] if lacks_some else []  # or the server would be blamed for them
    return [exchange]


def _read_message(verbose: bytes, message: bytes, is_last: bool, id: str) -> list[Exchange]:
    status = _STATUS_LINE.match(message)
    assert status, "the text was cut at status lines"
    exchange = _unknown_request(id)
    exchange.http_version, exchange.status = status[1].decode(), status_code(status[2].decode())
    exchange.response_headers, at = _read_headers(message, status.end())
    blank = _BLANK_LINE.match(message, at)
    body = message[blank.end() if blank else at :]
    if verbose or message.startswith(b"< "):
        _add_verbose_request(exchange, verbose)
        body = _CURL_REMARK.sub(b"", body)
    _with_body(exchange, body)
    # A proxy's answer to CONNECT, `100 Continue`, or a redirect that curl followed.
    is_interim = not is_last and not exchange.response_body.strip() and int(status[2]) < 400
    exchange.gaps = missing_bodies(exchange)
    return [] if is_interim else [exchange]


def _read_headers(text: bytes, at: int) -> tuple[Headers, int]:
    headers = []
    while line := _HEADER_LINE.match(text, at):
        headers.append((as_text(line[1]), as_text(line[2].strip())))
        at = line.end()
    return headers, at


def _add_verbose_request(exchange: Exchange, before: bytes) -> None:
    for request in _CURL_REQUEST.finditer(before):
        exchange.request_headers, _ = _read_headers(re.sub(rb"(?m)^> ", b"", request[3]), 0)
        scheme = "https" if re.search(rb"(?m)^\* (?:SSL|TLS|ALPN)", before) else "http"
        origin = f"{scheme}://{header(exchange.request_headers, 'host') or ''}" if request[2][:1] == b"/" else ""
        exchange.method, exchange.url = as_text(request[1]), origin + as_text(request[2])


def _with_body(exchange: Exchange, body: bytes) -> Exchange:
    if header(exchange.response_headers, "transfer-encoding") and _CHUNK_SIZE.match(body) and is_text(body):
        body = _CHUNK_SIZE.sub(b"", body)
    body = plain_body(body, exchange.response_headers)
    if error := _CURL_ERROR.search(body):
        exchange.failure = as_text(error[1])
        exchange.ending = "timeout" if error[2] == b"28" else "upstream-closed" if error[2] in _CUT else "unknown"
        body = body[: error.start()] + body[error.end() :]
    exchange.response_body = _restore_last_event(_without_padding(body)) if _EVENT_LINE.match(body) else body
    return exchange


def _without_padding(stream: bytes) -> bytes:
    """Terminals and editors pad lines with spaces. If only the events' names have some, the server sent those."""
    if not _PADDED_LINE.search(stream):
        return stream
    return b"".join(line.rstrip(b" \t\r\n") + line[len(line.rstrip(b"\r\n")) :] for line in stream.splitlines(True))


def _restore_last_event(stream: bytes) -> bytes:
    """Copying drops the blank line that ends the last event, and may take the shell's next prompt along."""
    stream = stream.rstrip()
    head, _, last = stream.rpartition(b"\n")
    if head and not _EVENT_LINE.match(last) and head.rstrip(b"\r").endswith(b"\n"):
        stream = head.rstrip()
    return stream + b"\n\n" if stream.endswith((b"}", b"[DONE]")) else stream
