"""The append-only raw log. docs/capture-format.md describes the bytes."""

import secrets
import struct
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, Self

import msgspec

from tapdiff.tap.exchange import Exchange, Notice, Record
from tapdiff.tap.store.folder import SEGMENT_SUFFIX, create_private, segments
from tapdiff.tap.zstd import zstd

MAGIC = b"TAPDIFF\x01"
BLOCK_HEAD = struct.Struct("<II")  # length, CRC-32

# A segment is one zstd stream whose window spans all of it, so history that is sent again costs a back-reference.
WINDOW_LOG = 25
SEGMENT_BYTES = 1 << WINDOW_LOG
COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.window_log: WINDOW_LOG,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
    # Only long repeats are sought that far back. Seeking the short ones triples the time and saves nothing.
    zstd.CompressionParameter.ldm_min_match: 1024,
    zstd.CompressionParameter.ldm_hash_rate_log: 10,
}

_decode_block = msgspec.msgpack.Decoder(list[Exchange | Notice]).decode


class LogWriter:
    """Appends to segments of its own, so any number of writers can share a capture. For one thread at a time."""

    def __init__(self, capture: Path, segment_bytes: int = SEGMENT_BYTES) -> None:
        self._folder = capture / "log"
        self._segment_bytes = segment_bytes
        self._segment: _Segment | None = None

    def write(self, records: Sequence[Record]) -> None:
        """Hand one block to the operating system. After an OSError, the next write starts a new segment."""
        if self._segment is None:
            name = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(4)}{SEGMENT_SUFFIX}"
            self._segment = _Segment(create_private(self._folder / name, buffering=0))
        try:
            self._segment.append(msgspec.msgpack.encode(records))
        except OSError:
            self._segment.file.close()
            self._segment = None
            raise
        if self._segment.raw_bytes >= self._segment_bytes:
            self.close()

    def close(self) -> None:
        if (segment := self._segment) is not None:
            self._segment = None
            with segment.file:
                segment.put(b"")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Segment:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.raw_bytes = 0
        self._compressor = zstd.ZstdCompressor(options=COMPRESSION)

    def append(self, raw: bytes) -> None:
        self.put(self._compressor.compress(raw, zstd.ZstdCompressor.FLUSH_BLOCK))
        self.raw_bytes += len(raw)

    def put(self, block: bytes) -> None:
        head = (b"" if self.raw_bytes else MAGIC) + BLOCK_HEAD.pack(len(block), zlib.crc32(block))
        rest = memoryview(head + block)
        while rest:  # an unbuffered write may be short
            rest = rest[self.file.write(rest) :]


def read_segment(path: Path) -> Iterator[Record]:
    """Every whole record, then a notice if the segment does not end as a closed one does."""
    reader = SegmentReader(path)
    yield from reader.read_new()
    if not reader.finished:
        torn = f", and a torn tail of {reader.pending} bytes was skipped" if reader.pending else ""
        yield Notice("unfinished-log", f"{path.name} was not closed: its recorder is still running or was killed{torn}")


def is_closed(path: Path) -> bool:
    """Whether a segment ends with the empty block that its writer leaves last."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - BLOCK_HEAD.size, 0))
        return file.read() == BLOCK_HEAD.pack(0, 0)


class SegmentReader:
    """Reads a segment that may still be growing, and each of its blocks once."""

    def __init__(self, path: Path) -> None:
        self.finished = False  # it is closed or damaged, so nothing more will come
        self.pending = 0  # bytes of a block that is not whole yet
        self._path = path
        self._offset = 0
        self._decompressor = zstd.ZstdDecompressor()

    def read_new(self) -> Iterator[Record]:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            data = memoryview(file.read())
        start, at = self._offset, 0
        if start == 0:
            if not MAGIC.startswith(data[: len(MAGIC)]):
                yield self._damaged("is not a log segment")
                return
            at = min(len(MAGIC), len(data))
        while at + BLOCK_HEAD.size <= len(data):
            length, checksum = BLOCK_HEAD.unpack_from(data, at)
            end = at + BLOCK_HEAD.size + length
            if length == 0 and end == len(data):
                self.finished = True
                return
            if end > len(data):
                break
            block = data[end - length : end]
            try:
                if zlib.crc32(block) != checksum:
                    raise msgspec.DecodeError("wrong checksum")
                records = _decode_block(self._decompressor.decompress(block))
            except (zstd.ZstdError, msgspec.DecodeError, EOFError):
                yield self._damaged(f"is damaged: its last {len(data) - at} bytes cannot be read")
                return
            at, self._offset = end, start + end
            yield from records
        self.pending = len(data) - at

    def _damaged(self, how: str) -> Notice:
        self.finished = True
        return Notice("damaged-log", f"{self._path.name} {how}")


class LogTail:
    """Follows a capture that is still being written.

    It starts with the last closed segment and those that are open, so a long capture costs no more than a short one.
    """

    def __init__(self, capture: Path) -> None:
        self._capture = capture
        closed = sorted(filter(is_closed, segments(capture)), key=lambda path: path.stat().st_mtime_ns)
        self._finished = set(closed[:-1])
        self._readers: dict[Path, SegmentReader] = {}

    def read_new(self) -> Iterator[Record]:
        for path in segments(self._capture):
            if path in self._finished:
                continue
            if path not in self._readers:
                self._readers[path] = SegmentReader(path)
            yield from self._readers[path].read_new()
            if self._readers[path].finished:
                self._finished.add(path)
                del self._readers[path]
