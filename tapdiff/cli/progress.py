"""Telling the user how far a long job has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 0.3  # a job that is over by then shows no bar


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """A callback that takes the work done and the work in all. It shows nothing unless on a terminal."""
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
