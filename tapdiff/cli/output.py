"""The terminal, and the files that commands write."""

import os
import sys
import tempfile
import webbrowser
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from tapdiff.cli.progress import progress_bar
from tapdiff.sources import open_source
from tapdiff.tap.store.capture import Capture

_PIPE_WIDTH = 120


def console(*, stderr: bool = False) -> Console:
    piped = not (sys.stderr if stderr else sys.stdout).isatty() and "COLUMNS" not in os.environ
    return Console(stderr=stderr, highlight=False, emoji=False, width=_PIPE_WIDTH if piped else None)


def read_source(sources: str | Sequence[str], *, tables: bool = False) -> Capture:
    with progress_bar("Reading") as advance:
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
