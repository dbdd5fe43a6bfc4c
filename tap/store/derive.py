"""What is derived from the log, a segment at a time: the calls in neutral form, and the tables."""

import hashlib
import os
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import msgspec
from filelock import FileLock

from tapdiff.tap.exchange import Notice
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.read import read_call_and_events
from tapdiff.tap.protocols.sse import Event
from tapdiff.tap.store.folder import replacing, segments
from tapdiff.tap.store.gc import no_collections
from tapdiff.tap.store.log import COMPRESSION, read_segment
from tapdiff.tap.store.parallel import in_parallel
from tapdiff.tap.store.schema import TABLES
from tapdiff.tap.zstd import zstd

type Progress = Callable[[int, int], None]  # segments done, and in all

_PARQUET_END = b"PAR1"
_DOCSTRING = re.compile(rb'(\A|:\n +)""".*?"""', re.DOTALL)
_COMMENT = re.compile(rb"\n *#.*| {2}# .*")  # a test checks that neither pattern takes code from a reader
_NO_SEGMENT = "empty"  # names the parts that give a capture with no log its columns


class SegmentModel(msgspec.Struct):
    calls: list[Call]
    notices: list[Notice]


class _Index(msgspec.Struct):
    """What the derived files were made from."""

    readers: str = ""
    sizes: dict[str, int] = {}


def refresh(capture: Path, on_progress: Progress | None = None) -> None:
    """Bring the derived files up to date with the log and with this release's readers."""
    for folder in (capture / "derived", capture / "tables", *(capture / "tables" / name for name in TABLES)):
        folder.mkdir(mode=0o700, exist_ok=True)
    with FileLock(capture / "derived" / "lock", mode=0o600):
        # Sizes are taken first, so that a segment which grows meanwhile counts as stale next time.
        wanted = _Index(reader_version(), {s.stem: s.stat().st_size for s in segments(capture)} or {_NO_SEGMENT: 0})
        built = _read_index(capture)
        stale = [
            stem
            for stem, size in wanted.sizes.items()
            if (built.readers, built.sizes.get(stem)) != (wanted.readers, size)
            or not (_model_path(capture, stem).exists() and all(map(_is_whole, _parts(capture, stem).values())))
        ]
        joined = capture / "tables" / "exchanges" / "all.parquet"
        if not stale and built == wanted and _is_whole(joined):
            return
        from tapdiff.tap.store.tables import join_exchanges

        for done, _ in enumerate(in_parallel(partial(_build, capture), stale), 1):
            if on_progress:
                on_progress(done, len(stale))
        join_exchanges([_parts(capture, stem)["exchanges"] for stem in wanted.sizes], joined)
        _remove_leftovers(capture, set(wanted.sizes))
        with replacing(capture / "derived" / "index.json") as file:
            file.write(msgspec.json.encode(wanted))


def shortened_segments(capture: Path) -> list[str]:
    """Return the segments that are shorter than when their tables were built. A log only grows, so they lost calls."""
    sizes = {capture / "log" / f"{stem}.seg": size for stem, size in _read_index(capture).sizes.items()}
    return [path.name for path, size in sizes.items() if size > (path.stat().st_size if path.exists() else 0)]


def can_refresh(capture: Path) -> bool:
    return all(os.access(path, os.W_OK) for path in (capture, capture / "derived") if path.exists())


def stored_model(capture: Path, segment: Path) -> SegmentModel:
    """Return a segment's calls as `refresh` left them, or from the log where that file is lost or damaged."""
    try:
        data = zstd.decompress(_model_path(capture, segment.stem).read_bytes())
        return msgspec.msgpack.decode(data, type=SegmentModel)
    except (FileNotFoundError, zstd.ZstdError, msgspec.DecodeError):
        return read_model(segment)


def read_model(segment: Path, on_call: Callable[[Call, tuple[Event, ...]], None] | None = None) -> SegmentModel:
    model = SegmentModel([], [])
    for record in read_segment(segment):
        if isinstance(record, Notice):
            model.notices.append(record)
            continue
        call, events = read_call_and_events(record)
        call.segment = segment.name
        model.calls.append(call)
        if on_call:
            on_call(call, events)
    return model


@no_collections()
def _build(capture: Path, stem: str) -> None:
    from tapdiff.tap.store.tables import TableRows

    rows = TableRows()
    segment = capture / "log" / f"{stem}.seg"
    model = read_model(segment, rows.add) if segment.exists() else SegmentModel([], [])
    for name, path in _parts(capture, stem).items():
        rows.write(name, path)
    with replacing(_model_path(capture, stem)) as file:
        file.write(zstd.compress(msgspec.msgpack.encode(model), options=COMPRESSION))


def _model_path(capture: Path, stem: str) -> Path:
    return capture / "derived" / f"{stem}.calls"


def _parts(capture: Path, stem: str) -> dict[str, Path]:
    folders = {name: capture / "tables" / name for name in TABLES} | {"exchanges": capture / "derived"}
    return {name: folder / f"{stem}.parquet" for name, folder in folders.items()}


def _is_whole(table: Path) -> bool:
    try:
        with table.open("rb") as file:
            file.seek(-len(_PARQUET_END), os.SEEK_END)
            return file.read() == _PARQUET_END
    except OSError:
        return False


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
    return _COMMENT.sub(b"", _DOCSTRING.sub(rb"\1...", source))
