"""The records of a capture that is still being written."""

from collections.abc import Iterator
from pathlib import Path

from tapdiff.tap.exchange import Record
from tapdiff.tap.store.folder import segments
from tapdiff.tap.store.log import SegmentReader, is_closed


class LogTail:
    """Starts with the last closed segment and those that are open, so a long capture costs no more than a short one."""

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
