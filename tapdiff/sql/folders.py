"""Where a source's tables are."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tapdiff.cli.output import read_source
from tapdiff.cli.pipes import remark
from tapdiff.tap.store.derive import can_refresh
from tapdiff.tap.store.folder import create_capture, segments


@contextmanager
def current_tables(source: str) -> Iterator[Path]:
    """The folder of a capture's or an importable file's tables, up to date with its log."""
    capture = read_source(source, tables=True)
    for notice in capture.notices:
        remark(f"{capture.name}: {notice.message}")
    capture.calls.clear()  # the query needs the memory more
    if can_refresh(capture.path):
        yield capture.path / "tables"
        return
    # A read-only capture's tables may be stale or missing.
    with tempfile.TemporaryDirectory(prefix="tapdiff-") as scratch:
        copy = Path(scratch, "capture")
        create_capture(copy)
        for segment in segments(capture.path):
            shutil.copyfile(segment, copy / "log" / segment.name)
        yield read_source(str(copy), tables=True).path / "tables"
