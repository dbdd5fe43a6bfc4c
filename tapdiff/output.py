"""The terminal, and the files that commands write."""

import os
import sys
import tempfile
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import Progress as ProgressBar

from tap.store.capture import Capture
from tap.store.derive import Progress
from tapdiff.sources import open_source

_PIPE_WIDTH = 120


def console(*, stderr: bool = False) -> Console:
    piped = not (sys.stderr if stderr else sys.stdout).isatty() and "COLUMNS" not in os.environ
    return Console(stderr=stderr, highlight=False, emoji=False, width=_PIPE_WIDTH if piped else None)


@contextmanager
def progress(title: str) -> Iterator[Progress]:
    """A bar on a terminal, from the first step of work that has several. It runs no thread, so workers can fork."""
    screen = console(stderr=True)
    bar = ProgressBar(console=screen, transient=True, auto_refresh=False, disable=not screen.is_terminal)
    task = bar.add_task(title)

    def advance(done: int, total: int) -> None:
        if total > 1:
            bar.start()
            bar.update(task, completed=done, total=total, refresh=True)

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def read_source(sources: str | Sequence[str], *, tables: bool = False) -> Capture:
    with progress("Reading") as advance:
        return open_source(sources, tables=tables, on_progress=advance)


def save(path: Path, text: str) -> None:
    """A report can hold prompts, so a new one is as private as its capture."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text.encode())


def temporary_page() -> Path:
    return Path(tempfile.mkdtemp(prefix="tapdiff-")) / "report.html"


def open_in_browser(path: Path) -> None:
    if not webbrowser.open(path.resolve().as_uri()):
        console(stderr=True).print(f"No browser was found to open {path}", markup=False)
