"""A capture, opened for reading."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from msgspec.structs import force_setattr, replace

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange, Notice
from tapdiff.tap.model import Call, Request, Response, Stream
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.store.derive import (
    Progress,
    can_refresh,
    never_finished,
    read_model,
    refresh,
    shortened_segments,
    stored_model,
)
from tapdiff.tap.store.folder import is_capture, missing_segments, require_known_format, segments
from tapdiff.tap.store.gc import no_collections
from tapdiff.tap.store.log import cut_notice, read_segment


@dataclass(frozen=True, eq=False)
class StoredCapture:
    path: Path
    name: str  # what the user called it, which for an imported file is not `path`
    calls: list[Call]  # every exchange, in order
    notices: list[Notice]

    def exchanges(self, calls: Iterable[Call]) -> Iterator[Exchange]:
        """Yield the raw exchanges of some calls, in the log's order. Pass all at once: each segment is read once."""
        for segment, wanted in groupby(sorted(calls, key=attrgetter("segment")), attrgetter("segment")):
            ids = {call.id for call in wanted}
            records = read_segment(self.path / "log" / segment)
            yield from (record for record in records if isinstance(record, Exchange) and record.id in ids)


def require_capture(path: Path) -> None:
    """Refuses all but a whole capture in a format that this release reads."""
    _require_readable(path)
    if shortened := shortened_segments(path):
        raise TapdiffError(
            f"{path} is only partly there, as log/{shortened[0]} is cut short or missing: copy it again, or "
            f"delete {path / 'derived'} to take what is left"
        )


def _require_readable(path: Path) -> None:
    if not is_capture(path):
        raise TapdiffError(f"{path} is not a capture" if path.exists() else f"{path} does not exist")
    require_known_format(path)


def open_capture(
    path: Path, *, name: str | None = None, tables: bool = True, on_progress: Progress | None = None
) -> StoredCapture:
    """Rebuilds stale tables on the way, unless `tables` is off or the capture is read-only."""
    _require_readable(path)
    shortened = shortened_segments(path)  # the tables may then be all that is left of some calls, and are kept
    stored = tables and not shortened and can_refresh(path)
    if stored:
        refresh(path, on_progress)
    calls: list[Call] = []
    cut = list(map(cut_notice, sorted({*shortened, *missing_segments(path)})))
    notices = list(cut)
    in_flight: list[tuple[Exchange, str]] = []
    interner = _Interner()
    with no_collections():
        for segment in segments(path):
            model = stored_model(path, segment, interner.one) if stored else read_model(segment)
            calls += map(interner.share, model.calls)
            notices += [notice for notice in model.notices if notice not in cut]
            in_flight += [(exchange, segment.name) for exchange in model.in_flight]
        calls += map(interner.share, _unfinished_calls(in_flight, calls))
    calls.sort(key=attrgetter("order", "id"))
    for number, call in enumerate(calls, 1):
        call.number = number
    return StoredCapture(path, name or os.fsencode(path).decode(errors="replace"), calls, notices)


def _unfinished_calls(in_flight: list[tuple[Exchange, str]], finished: list[Call]) -> list[Call]:
    """Return the calls that never finished, given each record of a call in flight with its segment's name."""
    if not in_flight:
        return []
    segment_of = {id(exchange): segment for exchange, segment in in_flight}
    exchanges = never_finished((exchange for exchange, _ in in_flight), {call.id for call in finished})
    return [replace(read_call(exchange), segment=segment_of[id(exchange)]) for exchange in exchanges]


class _Interner:
    """Makes equal values one object, so that re-sent history, tools and headers are held once."""

    def __init__(self) -> None:
        self.one = dict[Any, Any]().setdefault

    def _each[Value](self, values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(map(self.one, values, values))

    def _request(self, request: Request) -> Request:
        tools = self.one(request.tools, request.tools)
        return Request(self._each(request.settings), tools, self._each(request.items))

    def share(self, call: Call) -> Call:
        one = self.one
        call.url, call.segment = one(call.url, call.url), one(call.segment, call.segment)
        call.request_headers = self._each(call.request_headers)
        call.response_headers = self._each(call.response_headers)
        call.request = call.request and self._request(call.request)
        if echo := call.response.echo:
            call.response = replace(
                call.response, echo=self._request(echo), keys=one(call.response.keys, call.response.keys)
            )
        if call.stream:
            self._share_stream(call.stream, call.response)
        return call

    def _share_stream(self, stream: Stream, response: Response) -> None:
        """Share the ids and texts that a stream repeats from its response."""
        one = self.one
        repeated: dict[str | None, str | None] = {
            part.text: part.text for item in response.items for part in item.parts
        }
        own = repeated.setdefault
        for step in stream.steps:
            step.type, step.keys = one(step.type, step.type), one(step.keys, step.keys)
            step.status, step.item_type = one(step.status, step.status), one(step.item_type, step.item_type)
            step.item_id, step.response_id = own(step.item_id, step.item_id), own(step.response_id, step.response_id)
        for text in stream.texts:
            for version in text.versions[:1]:
                force_setattr(version, "text", own(version.text, version.text))
