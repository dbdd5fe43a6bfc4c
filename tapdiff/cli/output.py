"""What commands print: results on standard output, and progress and remarks on standard error.

`--help` imports this module, so Rich and the store are imported late.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tapdiff.analysis.report.escaping import one_line, printable
from tapdiff.tap.errors import TapdiffError

if TYPE_CHECKING:
    from rich.console import Console

    from tapdiff.analysis.batches import Input
    from tapdiff.analysis.findings.options import Options
    from tapdiff.tap.store.capture import StoredCapture

_PIPE_WIDTH = 120
_QUIET_SECONDS = 0.3  # a job that is over by then shows no bar


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    piped = not (sys.stderr if stderr else sys.stdout).isatty() and "COLUMNS" not in os.environ
    return Console(stderr=stderr, highlight=False, emoji=False, width=_PIPE_WIDTH if piped else None)


def write_data(data: bytes) -> None:
    """Write to standard output: unchanged in a pipe or a file, and escaped on a terminal, which would obey it."""
    if sys.stdout.isatty():
        data = printable(data.decode(errors="backslashreplace").replace("\r\n", "\n")).encode()
        data += b"" if data.endswith(b"\n") else b"\n"
    rest = memoryview(data)
    while rest:  # with PYTHONUNBUFFERED, a write may be short
        rest = rest[sys.stdout.buffer.write(rest) :]


def remark(message: str) -> None:
    print(f"tapdiff: {one_line(message)}", file=sys.stderr)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that takes the work done and the total. The bar is drawn only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Rich's refresh thread stays off, since a process with threads does not fork workers.
    bar = Progress(console=Console(stderr=True), auto_refresh=False, transient=True)
    task, began = bar.add_task(label), time.monotonic()

    def show(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if done < total and time.monotonic() - began >= _QUIET_SECONDS:
            bar.start()
            bar.refresh()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


@contextmanager
def writing_capture(path: Path, label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a progress bar for the block that writes a new capture, and then build its tables."""
    from tapdiff.tap.store.derive import refresh
    from tapdiff.tap.store.folder import missing_folders
    from tapdiff.tap.store.new_capture import removed_on_failure

    new_folders = missing_folders(path)
    with progress_bar(label) as on_progress:
        yield on_progress
    with removed_on_failure(path, new_folders), progress_bar("Building tables") as on_progress:
        refresh(path, on_progress)


@contextmanager
def read_inputs(
    sources: Sequence[str | Sequence[str]], options: "Options", scheduler: str | None, *, in_memory: bool
) -> Iterator[list["Input"]]:
    """Open captures or importable files for `check` or `compare`, with progress bars."""
    from dataclasses import replace

    from tapdiff.analysis.batches import Executor
    from tapdiff.inputs import opened
    from tapdiff.sources import find_source

    if in_memory and scheduler is not None:
        raise TapdiffError("--in-memory and --scheduler exclude each other")
    executor = Executor(progress=progress_bar)
    executor = replace(executor, unsplit_size=sys.maxsize) if in_memory else executor
    with opened([find_source(source, options) for source in sources], executor, scheduler) as inputs:
        yield inputs


def read_source(
    sources: str | Sequence[str], options: "Options | None" = None, *, tables: bool = False
) -> "StoredCapture":
    """Open a capture or importable files, with a progress bar."""
    from tapdiff.sources import open_source

    with progress_bar("Reading") as advance:
        return open_source(sources, options, tables=tables, on_progress=advance)
