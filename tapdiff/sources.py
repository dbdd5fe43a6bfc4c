"""Wherever a capture is read, an importable file works too."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tapdiff.analysis.findings.options import Options
from tapdiff.config import load_patterns
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.importers import import_files
from tapdiff.tap.importers.entry import as_text
from tapdiff.tap.redact import compile_patterns
from tapdiff.tap.store.capture import StoredCapture, open_capture, require_capture, shown_name
from tapdiff.tap.store.derive import Progress, can_refresh
from tapdiff.tap.store.folder import is_capture, link_log

type Source = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class CaptureFolder:
    """A capture that has been found or imported, and not read yet. A temporary one lasts as long as this does."""

    path: Path
    name: str
    imported: int | None = None  # how many exchanges, if it was made from files

    def open(self, *, tables: bool = False, on_progress: Progress | None = None) -> StoredCapture:
        """Return all its calls. The tables of imported files are built only if `tables` is set."""
        tables = tables or self.imported is None
        return self.kept_for(open_capture(self.path, name=self.name, tables=tables, on_progress=on_progress))

    def writable(self) -> "CaptureFolder":
        """Return itself, or if it is read-only, a temporary capture with its log, in which tables can be built."""
        require_capture(self.path)
        return self if can_refresh(self.path) else _temporary(self.name, partial(link_log, self.path))

    def kept_for[Reader](self, reader: Reader) -> Reader:
        """Make the folder last as long as something that reads it."""
        weakref.finalize(reader, id, self)
        return reader


def find_source(
    sources: Source | Sequence[Source], options: Options | None = None, *, name: str | None = None
) -> CaptureFolder:
    """Return a capture, or import files into a private temporary one.

    Files are redacted as `options` say, or else the nearest configuration. `name` is what reports call the files, if
    not the first one's name.
    """
    names = [os.fspath(s) for s in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    captures = [Path(given) for given in names if is_capture(Path(given))]
    if captures and len(names) > 1:
        raise TapdiffError(f"{captures[0]} is a capture, and is read alone: `tapdiff merge` joins captures")
    if captures:
        return CaptureFolder(captures[0], shown_name(captures[0]))
    patterns = compile_patterns(options.redact) if options else load_patterns()
    if not name and names:
        first = "standard input" if names[0] == "-" else as_text(names[0])
        name = first + (f" and {len(names) - 1} more" if names[1:] else "")
    return _temporary(name or "", lambda path: import_files(names, path, patterns=patterns).exchanges)


def open_source(
    sources: Source | Sequence[Source],
    options: Options | None = None,
    *,
    tables: bool = False,
    name: str | None = None,
    on_progress: Progress | None = None,
) -> StoredCapture:
    """Return all the calls of what `find_source` finds. `tables` builds the tables too."""
    folder = find_source(sources, options, name=name)
    return (folder.writable() if tables else folder).open(tables=tables, on_progress=on_progress)


def _temporary(name: str, create: Callable[[Path], int | None]) -> CaptureFolder:
    scratch = Path(tempfile.mkdtemp(prefix="tapdiff-"))
    try:
        folder = CaptureFolder(scratch / "capture", name, create(scratch / "capture"))
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    weakref.finalize(folder, shutil.rmtree, scratch, ignore_errors=True)
    return folder
