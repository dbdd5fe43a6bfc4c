"""The files that reports go to. A report replaces an earlier report, but never traffic."""

import os
import tempfile
import webbrowser
from collections.abc import Iterable
from pathlib import Path

from tapdiff.cli.output import remark
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.store.capture import StoredCapture
from tapdiff.tap.store.folder import MANIFEST, is_capture


def require_destination(name: str, read: Iterable[StoredCapture] = ()) -> Path:
    """Return the path for a report, or refuse it.

    The usual mistake is a forgotten FILE, as in `check --json *.har`, which makes the next word the report's name.
    """
    path = Path(name)
    if not name or name.startswith("--"):
        raise TapdiffError(f"a report needs a file's name, or - for standard output, and got {name or 'nothing'}")
    if path.is_dir():
        raise TapdiffError(f"{path} is a folder: give the report a file's name")
    if not (ancestor := next(parent for parent in path.absolute().parents if parent.exists())).is_dir():
        raise TapdiffError(f"cannot write {path}: {ancestor} is not a folder")
    if path.is_file() and (_is_in_log(path.resolve()) or _was_read(path, read) or _holds_traffic(path)):
        raise TapdiffError(f"{path} holds traffic, and is not overwritten with a report: choose another name")
    return path


def _is_in_log(path: Path) -> bool:
    if path.name == MANIFEST:
        return is_capture(path.parent)
    return path.parent.name == "log" and is_capture(path.parent.parent)


def _was_read(path: Path, captures: Iterable[StoredCapture]) -> bool:
    sources = {call.source for capture in captures for call in capture.calls}
    return path.resolve() in {Path(source).resolve() for source in sources if source}


def _holds_traffic(path: Path) -> bool:
    from tapdiff.tap.importers.formats import read_entries  # slow to import

    try:
        # Prose is not searched, since a report may quote a response.
        return next(read_entries(path.read_bytes(), may_be_prose=False), None) is not None
    except (ValueError, RecursionError):
        return False


def save(path: Path, text: str | Iterable[str]) -> None:
    """Write a report. It can hold prompts, so a new file is as private as its capture."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", encoding="utf-8", newline="", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.writelines([text] if isinstance(text, str) else text)


def temporary_page() -> Path:
    return Path(tempfile.mkdtemp(prefix="tapdiff-")) / "report.html"


def open_in_browser(path: Path) -> None:
    if not webbrowser.open(path.resolve().as_uri()):
        remark(f"no browser was found to open {path}")
