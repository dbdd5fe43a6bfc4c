"""New captures that are taken away if nothing comes of them, so that the same command can be tried again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tapdiff.tap.exchange import Notice
from tapdiff.tap.store.folder import create_capture, remove_capture, segments
from tapdiff.tap.store.log import read_segment


@contextmanager
def new_capture(path: Path) -> Iterator[None]:
    """Create a capture, and take it away again if filling it fails, since half of one would pass for the whole."""
    with removed_on_failure(path, create_capture(path)):
        yield


@contextmanager
def removed_on_failure(path: Path, new_folders: Sequence[Path]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        remove_capture(path, new_folders)
        raise


def remove_if_empty(path: Path, new_folders: Sequence[Path]) -> bool:
    records = (record for segment in segments(path) for record in read_segment(segment))
    if is_empty := all(isinstance(record, Notice) and record.kind == "unfinished-log" for record in records):
        remove_capture(path, new_folders)
    return is_empty
