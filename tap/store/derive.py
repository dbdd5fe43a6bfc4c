"""What is derived from the log, a segment at a time: the calls in neutral form, and the tables."""

import hashlib
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from tapdiff.tap.exchange import Exchange, Notice
from tapdiff.tap.model import Call, Item, Request, Tool
from tapdiff.tap.protocols.read import read_call_and_events
from tapdiff.tap.protocols.sse import Event
from tapdiff.tap.store.folder import replacing, segments
from tapdiff.tap.store.gc import no_collections
from tapdiff.tap.store.log import COMPRESSION, latest, read_segment
from tapdiff.tap.store.parallel import in_parallel
from tapdiff.tap.store.schema import TABLES
from tapdiff.tap.zstd import zstd

type Progress = Callable[[int, int], None]  # segments done, and in all

# Each begins with a fixed text, which is found seven times faster. A test checks that none takes code from a reader.
_MODULE_DOCSTRING = re.compile(rb'\A""".*?"""', re.DOTALL)
_DOCSTRING = re.compile(rb'(:\n +)""".*?"""', re.DOTALL)
_COMMENT_LINE = re.compile(rb"\n *#.*")
_TRAILING_COMMENT = re.compile(rb"  [#] .*")  # the brackets keep it from matching itself
# Names the parts that hold the calls which never finished. They also give a capture with no log its columns.
_UNFINISHED = "unfinished"
_JOINED = "all"
_READ_BYTES = 1 << 20


class SegmentModel(msgspec.Struct):
    calls: list[Call]  # those that finished
    notices: list[Notice]
    in_flight: list[Exchange]  # those that did not finish in this segment


class _StoredModel(SegmentModel):
    """A `SegmentModel` that holds each item and tool list once, since agents send them again on every turn."""

    items: list[Item]
    tool_lists: list[tuple[Tool, ...]]
    item_numbers: list[list[int]]  # for each call, in place of its request's items
    tool_list_numbers: list[int]


class _CallId(msgspec.Struct, gc=False):
    id: str


class _SegmentIds(msgspec.Struct):
    """As much of a `SegmentModel` as shows which calls never finished."""

    calls: list[_CallId]
    in_flight: list[Exchange]


class _Index(msgspec.Struct):
    """What the derived files were made from. Each entry is keyed by the stem of a segment, or of other parts."""

    readers: str = ""
    sizes: dict[str, int] = {}
    checksums: dict[str, int | None] = {}
    has_in_flight: dict[str, bool] = {}


def refresh(capture: Path, on_progress: Progress | None = None) -> None:
    """Bring the derived files up to date with the log and with this release's readers, and rebuild damaged ones."""
    for folder in (capture / "derived", capture / "tables", *(capture / "tables" / name for name in TABLES)):
        folder.mkdir(mode=0o700, exist_ok=True)
    with FileLock(capture / "derived" / "lock", mode=0o600):
        # Sizes are taken first, so that a segment which grows meanwhile counts as stale next time.
        sizes = {segment.stem: segment.stat().st_size for segment in segments(capture)}
        built = _read_index(capture)
        if built.readers != reader_version():
            built = _Index()
        intact = {stem for stem, checksum in built.checksums.items() if checksum == _checksum(capture, stem)}
        stale = [stem for stem, size in sizes.items() if stem not in intact or built.sizes.get(stem) != size]
        if not stale and built.sizes == sizes and intact and intact == built.checksums.keys():
            return
        from tapdiff.tap.store.tables import join_exchanges

        has_in_flight = {stem: built.has_in_flight.get(stem, False) for stem in sizes}
        for done, found in enumerate(in_parallel(partial(_build, capture), stale)):
            has_in_flight[stale[done]] = found
            if on_progress:
                on_progress(done + 1, len(stale))
        stems = list(sizes)
        unfinished = _read_unfinished(capture, stems) if any(has_in_flight.values()) else []
        if unfinished or not stems:
            _build_unfinished(capture, unfinished)
            stems.append(_UNFINISHED)
        join_exchanges([_parts(capture, stem)["exchanges"] for stem in stems], _joined_path(capture))
        _remove_leftovers(capture, set(stems))
        kept = sizes.keys() - stale
        checksums = {s: built.checksums[s] if s in kept else _checksum(capture, s) for s in [*stems, _JOINED]}
        with replacing(capture / "derived" / "index.json") as file:
            file.write(msgspec.json.encode(_Index(reader_version(), sizes, checksums, has_in_flight)))


def shortened_segments(capture: Path) -> list[str]:
    """Return the segments that are shorter than when their tables were built. A log only grows, so they lost calls."""
    sizes = {capture / "log" / f"{stem}.seg": size for stem, size in _read_index(capture).sizes.items()}
    return [path.name for path, size in sizes.items() if size > (path.stat().st_size if path.exists() else 0)]


def can_refresh(capture: Path) -> bool:
    return all(os.access(path, os.W_OK) for path in (capture, capture / "derived") if path.exists())


def stored_model(capture: Path, segment: Path, intern: Callable[[Any, Any], Any]) -> SegmentModel:
    """Return a segment's calls as `refresh` left them, or from the log where that file is lost or damaged.

    `intern` is a dictionary's `setdefault`, through which segments share their equal items and tool lists.
    """
    try:
        data = zstd.decompress(_model_path(capture, segment.stem).read_bytes())
        model = msgspec.msgpack.decode(data, type=_StoredModel)
    except (FileNotFoundError, zstd.ZstdError, msgspec.DecodeError):
        return read_model(segment)
    items = list(map(intern, model.items, model.items))
    tool_lists = list(map(intern, model.tool_lists, model.tool_lists))
    for call, numbers, tool_list in zip(model.calls, model.item_numbers, model.tool_list_numbers, strict=True):
        if call.request:
            history = tuple(map(items.__getitem__, numbers))
            call.request = replace(call.request, items=history, tools=tool_lists[tool_list])
    return model


def _for_storing(model: SegmentModel) -> _StoredModel:
    """Return the model in its stored form, which takes the items and tools out of its calls."""
    items: dict[Item, int] = defaultdict(count().__next__)
    tool_lists: dict[tuple[Tool, ...], int] = defaultdict(count().__next__)
    item_numbers, tool_list_numbers = [], []
    for call in model.calls:
        request = call.request or Request()
        item_numbers.append(list(map(items.__getitem__, request.items)))
        tool_list_numbers.append(tool_lists[request.tools])
        call.request = call.request and replace(request, items=(), tools=())
    return _StoredModel(
        model.calls, model.notices, model.in_flight, list(items), list(tool_lists), item_numbers, tool_list_numbers
    )


def read_model(segment: Path, on_call: Callable[[Call, tuple[Event, ...]], None] | None = None) -> SegmentModel:
    model = SegmentModel([], [], [])
    for record in read_segment(segment):
        if isinstance(record, Notice):
            model.notices.append(record)
        elif record.in_flight:
            model.in_flight.append(record)
        else:
            call, events = read_call_and_events(record)
            call.segment = segment.name
            model.calls.append(call)
            if on_call:
                on_call(call, events)
    return model


def never_finished(in_flight: Iterable[Exchange], finished_ids: Container[str]) -> list[Exchange]:
    """Return the last record of each call that was in flight in one segment, and finished in none."""
    records = latest(exchange for exchange in in_flight if exchange.id not in finished_ids)
    return [record for record in records if isinstance(record, Exchange)]


@no_collections()
def _build(capture: Path, stem: str) -> bool:
    """Write a segment's parts, and return whether it ends with calls in flight."""
    from tapdiff.tap.store.tables import TableRows

    rows = TableRows()
    model = read_model(capture / "log" / f"{stem}.seg", rows.add)
    for name, path in _parts(capture, stem).items():
        rows.write(name, path)
    with replacing(_model_path(capture, stem)) as file:
        file.write(zstd.compress(msgspec.msgpack.encode(_for_storing(model)), options=COMPRESSION))
    return bool(model.in_flight)


def _read_unfinished(capture: Path, stems: list[str]) -> list[Exchange]:
    in_flight: list[Exchange] = []
    finished_ids: set[str] = set()
    for stem in stems:
        segment = msgspec.msgpack.decode(zstd.decompress(_model_path(capture, stem).read_bytes()), type=_SegmentIds)
        in_flight += segment.in_flight
        finished_ids.update(call.id for call in segment.calls)
    return never_finished(in_flight, finished_ids)


def _build_unfinished(capture: Path, exchanges: list[Exchange]) -> None:
    from tapdiff.tap.store.tables import TableRows

    rows = TableRows()
    for exchange in exchanges:
        rows.add(*read_call_and_events(exchange))
    for name, path in _parts(capture, _UNFINISHED).items():
        rows.write(name, path)


def _joined_path(capture: Path) -> Path:
    return capture / "tables" / "exchanges" / f"{_JOINED}.parquet"


def _model_path(capture: Path, stem: str) -> Path:
    return capture / "derived" / f"{stem}.calls"


def _parts(capture: Path, stem: str) -> dict[str, Path]:
    folders = {name: capture / "tables" / name for name in TABLES} | {"exchanges": capture / "derived"}
    return {name: folder / f"{stem}.parquet" for name, folder in folders.items()}


def _checksum(capture: Path, stem: str) -> int | None:
    """Return the CRC-32 of all the derived files with a stem, or None if one cannot be read."""
    paths = [_joined_path(capture)] if stem == _JOINED else list(_parts(capture, stem).values())
    if stem not in (_JOINED, _UNFINISHED):
        paths.append(_model_path(capture, stem))
    checksum = 0
    try:
        for path in paths:
            with path.open("rb") as file:
                while data := file.read(_READ_BYTES):
                    checksum = zlib.crc32(data, checksum)
    except OSError:
        return None
    return checksum


def _remove_leftovers(capture: Path, stems: set[str]) -> None:
    """Parts of segments that are gone, and the temporary files of a build that was killed."""
    for folder in {path.parent for path in _parts(capture, "").values()}:
        for path in folder.iterdir():
            if path.suffix in (".parquet", ".calls", ".partial") and path.stem not in stems:
                path.unlink()


def _read_index(capture: Path) -> _Index:
    try:
        return msgspec.json.decode((capture / "derived" / "index.json").read_bytes(), type=_Index)
    except (FileNotFoundError, msgspec.DecodeError):
        return _Index()


@cache
def reader_version() -> str:
    """Return a digest of the code that derives, so that a changed reader rebuilds old captures with no manual step."""
    code = (without_comments(source.read_bytes()) for source in reader_sources())
    return hashlib.sha256(b"".join(code)).hexdigest()


def reader_sources() -> list[Path]:
    root = Path(__file__).parent.parent
    return sorted([*root.glob("*.py"), *root.glob("protocols/**/*.py"), *root.glob("store/*.py")])


def without_comments(source: bytes) -> bytes:
    """Return Python source less its comments and docstrings. `ast` would be exact, but is slower than most opens."""
    code = _DOCSTRING.sub(rb"\1...", _MODULE_DOCSTRING.sub(b"...", source, count=1))
    return _TRAILING_COMMENT.sub(b"", _COMMENT_LINE.sub(b"", code))
