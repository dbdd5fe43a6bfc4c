"""JSON files, told apart by their keys. A damaged one still gives up the entries before the damage."""

import codecs
import json
import re
from collections.abc import Buffer, Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import msgspec

from tapdiff.tap.exchange import Record
from tapdiff.tap.har.schema import LogExtension
from tapdiff.tap.importers import claude_tap, json_lines, litellm, openai_batch, pasted
from tapdiff.tap.importers.cassettes import read_cassette
from tapdiff.tap.importers.entry import EntryReader, NotTraffic, Unreadable, unreadable
from tapdiff.tap.importers.har import read_har
from tapdiff.tap.protocols import wire


class _Creator(msgspec.Struct):
    name: str = ""


class _Log(msgspec.Struct):
    entries: list[msgspec.Raw]
    creator: _Creator | None = None
    extension: LogExtension | None = msgspec.field(default=None, name="_tapdiff")


class _Har(msgspec.Struct):
    log: _Log


type _RecordReader = Callable[[object, str], Sequence[Record]]

_LOG_FORMATS = (claude_tap, openai_batch, litellm, json_lines)
_LINE = re.compile(rb"\S.*")
_decode_har = msgspec.json.Decoder(_Har).decode
# The standard library's decoder is slower, but takes lone surrogates, NaN and raw control characters.
_next_value = json.JSONDecoder(strict=False).raw_decode
_SPACE = re.compile(r"[\s\ufeff]*")
_UNINDENTED_LINE = re.compile(r"^\S.*+(?=\n\s*\S)", re.MULTILINE)
_NEXT_LINE = re.compile(r"\n(?=\{)")
_COMMA = re.compile(r"[\s,]*")
_ENTRIES = re.compile(r'"(entries|interactions|http_interactions)"\s*:\s*\[')
_BY_MITMPROXY = re.compile(r'"creator"\s*:\s*\{[^{}]*"(mitmproxy)')


def read_json(data: bytes) -> Iterator[EntryReader]:
    if entries := read_whole_har(data):
        return entries
    if read := _record_reader(wire.parse(line[0]) for line in _LINE.finditer(data)):
        return (partial(_read_line, read, line[0]) for line in _LINE.finditer(data))
    text, _ = codecs.utf_8_decode(data, "strict", False)  # the file may be cut inside a character
    return _read_any(text)


def read_whole_har(data: Buffer) -> Iterator[EntryReader] | None:
    """Return None for anything but a HAR that is valid JSON in UTF-8."""
    try:
        log = _decode_har(data).log
    except ValueError:
        return None
    return read_har(log.entries, log.creator.name if log.creator else "", log.extension)


def _record_reader(values: Iterable[object]) -> _RecordReader | None:
    """Return the reader of a log that has a record for each call. Either of the first two may be damaged."""
    first = list(islice(values, 2))
    return next((log.read_record for log in _LOG_FORMATS if any(map(log.is_record, first))), None)


def _read_line(read: _RecordReader, line: bytes, id: str) -> Sequence[Record]:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise Unreadable(f"invalid JSON at column {error.colno}") from None
    return read(record, id)


def _read_any(text: str) -> Iterator[EntryReader]:
    values: list[object] = []
    at = _skip(_SPACE, text, 0)
    is_lines = any(isinstance(wire.parse(line[0]), dict) for line in islice(_UNINDENTED_LINE.finditer(text), 2))
    while at < len(text):
        try:
            value, at = _next_value(text, at)
        except json.JSONDecodeError as error:
            # In JSON Lines, the next line that begins a value is whole again.
            if not is_lines or not (following := _NEXT_LINE.search(text, at)):
                yield from _read_damaged(text, values, error)
                return
            value, at = Unreadable("it is not valid JSON"), following.end()
        values += value if isinstance(value, list) else [value]
        at = _skip(_SPACE, text, at)
    yield from _read_values(values)


def _read_values(values: list[object]) -> Iterator[EntryReader]:
    pages = [record for value in values for record in wire.sequence(wire.mapping(value).get("data"))]
    values = pages if any(map(litellm.is_record, pages[:1])) else values  # as LiteLLM's API lists its spend logs
    if read := _record_reader(values):
        yield from (unreadable(value) if isinstance(value, Unreadable) else partial(read, value) for value in values)
        return
    if all(_read_recording(value) is None for value in values[:2]):
        yield from pasted.read_values(values)
        return
    are_single_calls = any("request" in wire.mapping(value) for value in values[:2])
    for number, value in enumerate(values, 1):  # more than one, where files were joined
        if (entries := _read_recording(value)) is not None:
            yield from entries
        elif are_single_calls:
            yield unreadable(value if isinstance(value, Unreadable) else Unreadable("not a recorded call"))
        else:  # it may have held any number of calls
            raise Unreadable(f"JSON value {number} is not a recording")


def _read_recording(value: object) -> Iterator[EntryReader] | None:
    fields = wire.mapping(value)
    log = wire.mapping(fields.get("log")) or fields
    if claude_tap.BUNDLE in fields:
        return claude_tap.read_bundle(fields)
    if isinstance(log.get("entries"), list) and ("log" in fields or "creator" in log):
        extension = msgspec.convert(log.get("_tapdiff"), LogExtension | None)
        return read_har(log["entries"], str(wire.mapping(log.get("creator")).get("name")), extension)
    if "url" in wire.mapping(fields.get("request")) and "content" in wire.mapping(fields.get("response")):
        return read_har([fields], "", None)  # an entry copied out of a HAR
    if (
        "method" in wire.mapping(fields.get("request"))
        and {"status", "body"} <= wire.mapping(fields.get("response")).keys()
    ):
        return read_cassette([fields])  # Datadog's test agent writes a file for each interaction
    interactions = fields.get("interactions", fields.get("http_interactions"))
    return read_cassette(interactions) if isinstance(interactions, list) else None


def _read_damaged(text: str, whole: list[object], error: json.JSONDecodeError) -> Iterator[EntryReader]:
    is_cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
    problem = "the JSON is truncated" if is_cut else f"invalid JSON at line {error.lineno}, column {error.colno}"
    if whole:
        yield from _read_values(whole)
    elif start := _ENTRIES.search(text):
        items = _whole_items(text, start.end())
        creator = _BY_MITMPROXY.search(text, 0, start.start())
        yield from (
            read_har(items, creator[1] if creator else "", None) if start[1] == "entries" else read_cassette(items)
        )
    elif not re.search(r'"(?:log|object|choices|output|error|request|__claude_tap\w+)"', text[:4096]):
        raise NotTraffic(problem)
    raise Unreadable(problem)


def _whole_items(text: str, at: int) -> Iterator[object]:
    while True:
        try:
            value, at = _next_value(text, _skip(_COMMA, text, at))
        except json.JSONDecodeError:
            return
        yield value


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at
