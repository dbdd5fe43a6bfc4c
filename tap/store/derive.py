"""What is derived from the log, a segment at a time: the calls in neutral form, and the tables."""

import hashlib
import os
import re
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from tapdiff.tap.exchange import Exchange, Notice
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.sse import Event
from tapdiff.tap.store.calls_file import CallsFile, CallsWriter, calls_path
from tapdiff.tap.store.folder import replacing, segment_path, segments
from tapdiff.tap.store.gc import no_collections
from tapdiff.tap.store.log import latest, read_segment
from tapdiff.tap.store.parallel import Spread, in_parallel
from tapdiff.tap.store.schema import TABLES

type Progress = Callable[[int, int], None]  # segments done, and in all

# Each begins with a fixed text, which is found seven times faster. A test checks that none takes code from a reader.
_MODULE_DOCSTRING = re.compile(rb'\A""".*?"""', re.DOTALL)
_DOCSTRING = re.compile(rb'(:\n +)""".*?"""', re.DOTALL)
_COMMENT_LINE = re.compile(rb"\n *#.*")
_TRAILING_COMMENT = re.compile(rb"  [#] .*")  # the brackets keep it from matching itself
# Names the part that holds the calls which never finished. It also gives a capture with no log its columns.
UNFINISHED = "unfinished"
_JOINED = "all"
_READ_BYTES = 1 << 20


class Part(msgspec.Struct):
    """What is known of the derived files of one segment, or of the other files that share a stem."""

    segment_size: int = 0  # when they were built
    calls: int = 0
    notices: list[Notice] = []
    has_in_flight: bool = False
    checksum: int | None = None
    file_status: list[int] = []  # their sizes and times: while these stay, the checksum is not taken again


class _State(msgspec.Struct):
    readers: str = ""  # the `reader_version` that built the parts
    parts: dict[str, Part] = {}  # by stem

    @property
    def segment_sizes(self) -> dict[str, int]:
        return {stem: part.segment_size for stem, part in self.parts.items() if stem not in (UNFINISHED, _JOINED)}


class ReadCall(NamedTuple):
    call: Call
    events: tuple[Event, ...]


class SegmentCalls:
    """Reads a segment's finished calls from the log. Its other records are known once all have been read."""

    def __init__(self, segment: Path) -> None:
        self._segment = segment
        self.notices: list[Notice] = []
        self.in_flight: list[Exchange] = []

    def __iter__(self) -> Iterator[ReadCall]:
        for record in read_segment(self._segment):
            if isinstance(record, Notice):
                self.notices.append(record)
            elif record.in_flight:
                self.in_flight.append(record)
            else:
                yield _read(record, self._segment.name)


def _read(exchange: Exchange, segment_name: str) -> ReadCall:
    from tapdiff.tap.protocols.read import read_call_and_events  # not needed where nothing is stale

    call, events = read_call_and_events(exchange)
    call.segment = segment_name
    return ReadCall(call, events)


def never_finished(in_flight: Mapping[str, list[Exchange]], finished_ids: Container[str]) -> list[ReadCall]:
    """Return the calls that were in flight in a segment, given by its name, and finished in none."""
    segment_of = {id(exchange): segment for segment, exchanges in in_flight.items() for exchange in exchanges}
    checkpoints = (exchange for exchanges in in_flight.values() for exchange in exchanges)
    last = latest(exchange for exchange in checkpoints if exchange.id not in finished_ids)
    return [_read(record, segment_of[id(record)]) for record in last if isinstance(record, Exchange)]


def refresh(capture: Path, on_progress: Progress | None = None, spread: Spread = in_parallel) -> dict[str, Part]:
    """Rebuild the derived files that are stale or damaged, and return the parts that hold calls, by stem."""
    state = _read_state(capture)
    if not _is_current(capture, state):
        from filelock import FileLock  # slow to import

        for folder in (capture / "derived", capture / "tables", *(capture / "tables" / name for name in TABLES)):
            folder.mkdir(mode=0o700, exist_ok=True)
        with FileLock(capture / "derived" / "lock", mode=0o600):
            state = _rebuild(capture, on_progress, spread)
    return {stem: part for stem, part in state.parts.items() if stem != _JOINED}


def current_parts(capture: Path) -> dict[str, Part]:
    """Return the parts that were built from their segment as it is now. Nothing is written."""
    state, sizes = _read_state(capture), _segment_sizes(capture)
    parts = state.parts if state.readers == reader_version() else {}
    return {stem: part for stem, part in parts.items() if part.segment_size == sizes.get(stem)}


def _is_current(capture: Path, state: _State) -> bool:
    return (
        state.readers == reader_version()
        and state.segment_sizes == _segment_sizes(capture)
        and all(part.file_status == _file_status(capture, stem) for stem, part in state.parts.items())
    )


def _rebuild(capture: Path, on_progress: Progress | None, spread: Spread) -> _State:
    sizes = _segment_sizes(capture)  # taken first, so that a segment which grows meanwhile is stale next time
    built = _read_state(capture)
    known = built.parts if built.readers == reader_version() else {}
    parts = {stem: part for stem, part in known.items() if _is_intact(capture, stem, part)}
    if _JOINED not in parts or parts.keys() != known.keys() or built.segment_sizes != sizes:
        from tapdiff.tap.store.tables import join_exchanges

        stale = [stem for stem, size in sizes.items() if stem not in parts or parts[stem].segment_size != size]
        for done, part in enumerate(spread(partial(_build_segment, capture.absolute()), stale)):
            parts[stale[done]] = msgspec.structs.replace(part, segment_size=sizes[stale[done]])
            if on_progress:
                on_progress(done + 1, len(stale))
        parts = {stem: parts[stem] for stem in sizes}
        unfinished = _read_unfinished(capture, parts)
        if unfinished or not parts:
            parts[UNFINISHED] = _build(capture, UNFINISHED, unfinished, [])
        rows = {stem: _table_paths(capture, stem)["exchanges"] for stem in parts}
        join_exchanges(rows, *_files(capture, _JOINED))
        _remove_leftovers(capture, {*parts, _JOINED})
        parts[_JOINED] = Part(checksum=_checksum(capture, _JOINED))
    for stem, part in parts.items():
        part.file_status = _file_status(capture, stem)
    state = _State(reader_version(), parts)
    with replacing(capture / "derived" / "state.json") as file:
        file.write(msgspec.json.encode(state))
    return state


def shortened_segments(capture: Path) -> list[str]:
    """Return the segments that are shorter than when their tables were built. A log only grows, so they lost calls."""
    sizes = _segment_sizes(capture)
    return [f"{stem}.seg" for stem, size in _read_state(capture).segment_sizes.items() if size > sizes.get(stem, 0)]


def can_refresh(capture: Path) -> bool:
    return all(os.access(path, os.W_OK) for path in (capture, capture / "derived") if path.exists())


def _build_segment(capture: Path, stem: str) -> Part:
    segment = SegmentCalls(segment_path(capture, stem))
    part = _build(capture, stem, segment, segment.in_flight)
    part.notices = segment.notices
    return part


@no_collections()
def _build(capture: Path, stem: str, calls: Iterable[ReadCall], in_flight: list[Exchange]) -> Part:
    from tapdiff.tap.store.tables import writing_tables

    stored, part = CallsWriter(), Part()
    with writing_tables(_table_paths(capture, stem)) as add_rows:
        for call, events in calls:
            add_rows(call, events)
            stored.add(call)
            part.calls += 1
    stored.write(capture, stem, in_flight)
    part.has_in_flight, part.checksum = bool(in_flight), _checksum(capture, stem)
    return part


def _read_unfinished(capture: Path, parts: Mapping[str, Part]) -> list[ReadCall]:
    stems = [stem for stem, part in parts.items() if part.has_in_flight]
    in_flight = {f"{stem}.seg": CallsFile(capture, stem).in_flight for stem in stems}
    ids = {exchange.id for exchanges in in_flight.values() for exchange in exchanges}
    finished = (ids.intersection(CallsFile(capture, stem).ids) for stem in parts)
    return never_finished(in_flight, set[str]().union(*finished)) if ids else []


def exchanges_path(capture: Path) -> Path:
    return capture / "tables" / "exchanges" / f"{_JOINED}.parquet"


def index_path(capture: Path) -> Path:
    return capture / "derived" / f"{_JOINED}.parquet"


def _table_paths(capture: Path, stem: str) -> dict[str, Path]:
    folders = {name: capture / "tables" / name for name in TABLES} | {"exchanges": capture / "derived"}
    return {name: folder / f"{stem}.parquet" for name, folder in folders.items()}


def _files(capture: Path, stem: str) -> list[Path]:
    if stem == _JOINED:
        return [exchanges_path(capture), index_path(capture)]
    return [*_table_paths(capture, stem).values(), calls_path(capture, stem)]


def _segment_sizes(capture: Path) -> dict[str, int]:
    return {segment.stem: segment.stat().st_size for segment in segments(capture)}


def _is_intact(capture: Path, stem: str, part: Part) -> bool:
    return part.file_status == _file_status(capture, stem) or part.checksum == _checksum(capture, stem)


def _file_status(capture: Path, stem: str) -> list[int]:
    try:
        files = [path.stat() for path in _files(capture, stem)]
    except OSError:
        return []
    return [number for file in files for number in (file.st_size, file.st_mtime_ns, file.st_ctime_ns)]


def _checksum(capture: Path, stem: str) -> int | None:
    """Return the CRC-32 of all the derived files with a stem, or None if one cannot be read."""
    checksum = 0
    try:
        for path in _files(capture, stem):
            with path.open("rb") as file:
                while data := file.read(_READ_BYTES):
                    checksum = zlib.crc32(data, checksum)
    except OSError:
        return None
    return checksum


def _remove_leftovers(capture: Path, stems: set[str]) -> None:
    """Remove the files of segments that are gone, and the temporary files of a build that was killed."""
    for folder in {path.parent for path in _files(capture, "")}:
        for path in folder.iterdir():
            if path.suffix in (".parquet", ".calls", ".partial") and path.stem not in stems:
                path.unlink()


def _read_state(capture: Path) -> _State:
    try:
        return msgspec.json.decode((capture / "derived" / "state.json").read_bytes(), type=_State)
    except (FileNotFoundError, msgspec.DecodeError):
        return _State()


@cache
def reader_version() -> str:
    """Return a digest of the code that derives, so that a changed reader rebuilds old captures with no manual step."""
    return code_digest(reader_sources())


def code_digest(sources: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(without_comments(source.read_bytes()) for source in sources)).hexdigest()


def reader_sources() -> list[Path]:
    root = Path(__file__).parent.parent
    return sorted([*root.glob("*.py"), *root.glob("protocols/**/*.py"), *root.glob("store/*.py")])


def without_comments(source: bytes) -> bytes:
    """Return Python source less its comments and docstrings. `ast` would be exact, but is slower than most opens."""
    code = _DOCSTRING.sub(rb"\1...", _MODULE_DOCSTRING.sub(b"...", source, count=1))
    return _TRAILING_COMMENT.sub(b"", _COMMENT_LINE.sub(b"", code))
