"""The raw log. docs/capture-format.md describes the bytes."""

import os
import secrets
import struct
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from tapdiff.tap.exchange import Exchange, Notice, Record
from tapdiff.tap.store.folder import SEGMENT_SUFFIX, add_to_manifest, missing_segments, replacing, segments
from tapdiff.tap.store.growth import Extends, OpenCalls, extension
from tapdiff.tap.store.repeated import REPEATED_WEIGHT, BodyCutter, BodyRestorer, Repeats
from tapdiff.tap.zstd import zstd

BLOCK_HEAD = struct.Struct("<II")  # length, CRC-32
# The first block's data, set after each later block. A file that is shorter was cut: a killed writer leaves none such.
WRITTEN_SIZE = struct.Struct("<Q")
MAGIC = b"TAPDIFF\x02" + BLOCK_HEAD.pack(WRITTEN_SIZE.size, 0)  # with that block's head, which has no checksum
FORMAT_1_MAGIC = b"TAPDIFF\x01"  # its segments have no written size
_HEADER_BYTES = len(MAGIC) + WRITTEN_SIZE.size
_END = BLOCK_HEAD.pack(0, 0)

SEGMENT_BYTES = 1 << 25
# A segment is one zstd stream with a long window, so a document that is sent again costs a back-reference. With any
# longer one, glibc would ask the system for fresh memory for each segment, which takes as long as compressing it.
WINDOW_LOG = 24
COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.window_log: WINDOW_LOG,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
    # Only long repeats are sought that far back. Seeking the short ones triples the time and saves nothing.
    zstd.CompressionParameter.ldm_min_match: 1024,
    zstd.CompressionParameter.ldm_hash_rate_log: 10,
}

type _Stored = Exchange | Notice | Repeats | Extends

_decode_block = msgspec.msgpack.Decoder(list[Exchange | Notice | Repeats | Extends]).decode


class LogWriter:
    """Appends to segments of its own, so any number of writers can share a capture. For one thread at a time."""

    def __init__(self, capture: Path, segment_bytes: int = SEGMENT_BYTES, *, name: str | None = None) -> None:
        self._capture = capture
        self._segment_bytes = segment_bytes
        self._name = name or new_writer_name()
        self._segment: _Segment | None = None
        self._segments_begun = 0

    def write(self, records: Sequence[Record]) -> None:
        """Hand one block to the operating system. After an OSError, the next write starts a new segment."""
        if self._segment is None:
            self._segment = self._begin_segment()
        try:
            self._segment.append(records)
        except OSError:
            self._segment.file.close()
            self._segment = None
            raise
        if self._segment.weight >= self._segment_bytes:
            self.close()

    def close(self) -> None:
        if (segment := self._segment) is not None:
            self._segment = None
            segment.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _begin_segment(self) -> "_Segment":
        self._segments_begun += 1
        path = self._capture / "log" / f"{self._name}-{self._segments_begun:06}{SEGMENT_SUFFIX}"
        with replacing(path) as file:  # so that no reader finds a segment without its header
            file.write(MAGIC + WRITTEN_SIZE.pack(_HEADER_BYTES))
        add_to_manifest(self._capture, [path.name])
        return _Segment(path, _HEADER_BYTES)


def new_writer_name() -> str:
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(4)}"


class _Segment:
    def __init__(self, path: Path, size: int) -> None:
        self.file = path.open("r+b", buffering=0)
        self.weight = 0.0  # its bytes before compression
        self._requests, self._responses = BodyCutter("request_body"), BodyCutter("response_body")
        self._checkpoints: dict[str, Exchange] = {}  # the last one of each call in flight
        self._size = size
        self._compressor = zstd.ZstdCompressor(options=COMPRESSION)

    def append(self, records: Iterable[Record]) -> None:
        raw = msgspec.msgpack.encode([stored for record in records for stored in self._shortened(record)])
        block = self._compressor.compress(raw, zstd.ZstdCompressor.FLUSH_BLOCK)
        self._extend(BLOCK_HEAD.pack(len(block), zlib.crc32(block)) + block)
        self.weight += len(raw)

    def _shortened(self, record: Record) -> list[_Stored]:
        """Return what to store for a record: only what earlier records do not hold."""
        if isinstance(record, Notice):
            return [record]
        earlier = self._checkpoints.pop(record.id, None)
        if record.in_flight:
            self._checkpoints[record.id] = record
        extends = None
        if earlier and earlier.request_body == record.request_body:
            extends, record = extension(earlier, record)
        request_marks, record, request_weight = self._requests.cut(record)
        response_marks, record, response_weight = self._responses.cut(record)
        self.weight += request_weight + response_weight
        if record.in_flight and not extends:  # each segment repeats the open streams, which must not fill it at once
            self.weight -= (len(record.response_body) + response_weight) * (1 - REPEATED_WEIGHT)
        return [*request_marks, *response_marks, *([extends] if extends else []), record]

    def close(self) -> None:
        with self.file:
            self._extend(_END)

    def _extend(self, data: bytes) -> None:
        self.file.seek(self._size)
        rest = memoryview(data)
        while rest:  # an unbuffered write may be short
            rest = rest[self.file.write(rest) :]
        self._size += len(data)
        self.file.seek(len(MAGIC))
        self.file.write(WRITTEN_SIZE.pack(self._size))


def close_after_crash(capture: Path, writer_name: str) -> list[Record]:
    """Close the last segment of a writer that has died, and return its records, less their bodies."""
    last = max((path for path in segments(capture) if path.name.startswith(writer_name)), default=None)
    if last is None:
        return []
    reader = SegmentReader(last)
    records = list(map(without_bodies, reader.read_new()))
    if not reader.finished and not reader.is_cut:
        os.truncate(last, reader.offset)
        _Segment(last, reader.offset).close()
    return records


def without_bodies(record: Record) -> Record:
    """Return a record that is small enough to keep. Whole, those of one segment can take a gigabyte."""
    return replace(record, request_body=b"", response_body=b"") if isinstance(record, Exchange) else record


def read_log(capture: Path, on_progress: Callable[[int, int], None] | None = None) -> Iterator[Record]:
    """Yield each call of a capture once, and every notice. `on_progress` is given the segments done, and in all."""

    def every_record() -> Iterator[Record]:
        yield from map(cut_notice, missing_segments(capture))
        paths = segments(capture)
        for done, path in enumerate(paths, 1):
            yield from read_segment(path)
            if on_progress:
                on_progress(done, len(paths))

    return latest(every_record())


def read_segment(path: Path) -> Iterator[Record]:
    """Yield each call of one segment once, and every notice. A call that is in flight may finish in another."""
    reader = SegmentReader(path)
    yield from latest(reader.read_new())
    if reader.finished:
        return
    if reader.is_cut:
        yield cut_notice(path.name)
    else:
        torn = f", and an incomplete last block of {reader.pending} bytes was skipped" if reader.pending else ""
        yield Notice("unfinished-log", f"{path.name} was not closed: its recorder is still running or was killed{torn}")


def decompressed(path: Path, size: int = sys.maxsize) -> tuple[bytes, int]:
    """Return the content of the sound blocks in a segment's first `size` bytes, and where they end in the file."""
    reader = SegmentReader(path)
    return b"".join(reader.read_blocks(size)), reader.offset


def latest(records: Iterable[Record]) -> Iterator[Record]:
    """Yield the records, but of a call in flight only its last one, at the end, and only if it did not finish."""
    finished: set[str] = set()
    in_flight: dict[str, Exchange] = {}
    for record in records:
        if isinstance(record, Notice):
            yield record
        elif not record.in_flight:
            finished.add(record.id)
            in_flight.pop(record.id, None)
            yield record
        elif record.id not in finished:
            earlier = in_flight.get(record.id, record)
            in_flight[record.id] = max(record, earlier, key=lambda exchange: exchange.total_ms or 0)
    yield from in_flight.values()


def cut_notice(segment_name: str) -> Notice:
    return Notice("damaged-log", f"{segment_name} is cut short or missing")


def is_closed(path: Path) -> bool:
    """Whether a segment ends with the empty block that its writer leaves last."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(_END), 0))
        return file.read() == _END


def written_size(path: Path) -> int:
    """Return how many bytes a segment says that its writer wrote, or 0 if it does not say."""
    with path.open("rb") as file:
        return _written_size(file.read(_HEADER_BYTES)) or 0


def _written_size(header: bytes) -> int | None:
    is_whole = header.startswith(MAGIC) and len(header) == _HEADER_BYTES
    return WRITTEN_SIZE.unpack_from(header, len(MAGIC))[0] if is_whole else None


class SegmentReader:
    """Reads a segment that may still be growing, and each of its blocks once."""

    def __init__(self, path: Path) -> None:
        self.finished = False  # it is closed or damaged, so nothing more will come
        self.offset = 0  # where the next block begins
        self.pending = 0  # bytes of a block that is not whole yet
        self._path = path
        self._damage: str | None = None
        self._written_size: int | None = None
        self._decompressor = zstd.ZstdDecompressor()
        self._bodies = BodyRestorer()
        self._open_calls = OpenCalls()

    @property
    def is_cut(self) -> bool:
        """Whether the blocks that were read end before those that were written. Ask it only if not `finished`."""
        if self._written_size is None:  # format 1 wrote each block with one system call, which a kill rarely tears
            return self.pending > 0 or self.offset <= len(FORMAT_1_MAGIC)
        return self.offset < self._written_size

    def read_new(self) -> Iterator[Record]:
        """Yield the new records. Of the checkpoints that extend a call's earlier one, only the latest comes."""
        for block in self.read_blocks():
            try:
                records = _decode_block(block)
            except msgspec.DecodeError:
                self._damage = "is damaged: a block holds no records"
                break
            yield from self._whole(records)
        if self._damage:
            self.finished = True
            yield Notice("damaged-log", f"{self._path.name} {self._damage}")
        yield from self._open_calls.grown()

    def read_blocks(self, size: int = sys.maxsize) -> Iterator[bytes]:
        """Yield the content of each new block that ends within `size` bytes, up to any damage."""
        with self._path.open("rb", buffering=0) as file:
            if not self.offset and not self._read_header(file.read(_HEADER_BYTES)):
                self._damage = "is not a log segment"
            if not self.offset:
                return
            file.seek(self.offset)
            data = memoryview(file.read())[: size - self.offset]
        while len(data) >= BLOCK_HEAD.size:
            if len(data) == len(_END) and data == _END:
                self.finished = True
                return
            length, checksum = BLOCK_HEAD.unpack_from(data)
            end = BLOCK_HEAD.size + length
            if end > len(data):
                break
            if (block := self._decompress(data[BLOCK_HEAD.size : end], checksum)) is None:
                self._damage = f"is damaged: its last {len(data)} bytes cannot be read"
                return
            data = data[end:]
            self.offset += end
            yield block
        self.pending = len(data)

    def _whole(self, records: list[_Stored]) -> Iterator[Record]:
        marks: list[Repeats] = []
        extends = None
        for record in records:
            if isinstance(record, Notice):
                yield record
            elif isinstance(record, Repeats):
                marks.append(record)
            elif isinstance(record, Extends):
                extends = record
            else:
                if whole := self._open_calls.read(reduce(self._bodies.restored, marks, record), extends):
                    yield whole
                marks, extends = [], None

    def _read_header(self, header: bytes) -> bool:
        """Move past the header if it is whole. Return False if it is that of another kind of file."""
        if header.startswith(FORMAT_1_MAGIC):
            self.offset = len(FORMAT_1_MAGIC)
        elif not MAGIC.startswith(header[: len(MAGIC)]):
            return False
        elif len(header) == _HEADER_BYTES:
            self._written_size = _written_size(header)
            self.offset = _HEADER_BYTES
        return True

    def _decompress(self, block: memoryview, checksum: int) -> bytes | None:
        try:
            return self._decompressor.decompress(block) if zlib.crc32(block) == checksum else None
        except (zstd.ZstdError, EOFError):
            return None


class LogTail:
    """Follows a capture that is still being written.

    It starts with the last closed segment and those that are open, so a long capture costs no more than a short one.
    """

    def __init__(self, capture: Path) -> None:
        self._capture = capture
        closed = sorted(filter(is_closed, segments(capture)), key=lambda path: path.stat().st_mtime_ns)
        self._finished = set(closed[:-1])
        self._readers: dict[Path, SegmentReader] = {}
        self._in_flight: set[str] = set()

    def read_new(self) -> Iterator[Record]:
        """Yield what was written since the last time. A slow call comes twice: in flight, and then finished."""
        for record in latest(self._read_segments()):
            if isinstance(record, Notice):
                yield record
            elif not record.in_flight:
                self._in_flight.discard(record.id)
                yield record
            elif record.id not in self._in_flight:
                self._in_flight.add(record.id)
                yield record

    def _read_segments(self) -> Iterator[Record]:
        for path in segments(self._capture):
            if path in self._finished:
                continue
            if path not in self._readers:
                self._readers[path] = SegmentReader(path)
            yield from self._readers[path].read_new()
            if self._readers[path].finished:
                self._finished.add(path)
                del self._readers[path]
