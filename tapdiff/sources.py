"""Wherever a capture is read, an importable file works too."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tapdiff.analysis.findings.options import Options
from tapdiff.config import load_patterns
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.importers import import_files
from tapdiff.tap.importers.entry import as_text
from tapdiff.tap.redact import compile_patterns
from tapdiff.tap.store.capture import StoredCapture, open_capture, require_capture
from tapdiff.tap.store.derive import Progress, can_refresh
from tapdiff.tap.store.folder import is_capture, link_log

type Source = str | os.PathLike[str]


def open_source(
    sources: Source | Sequence[Source],
    options: Options | None = None,
    *,
    tables: bool = False,
    name: str | None = None,
    on_progress: Progress | None = None,
) -> StoredCapture:
    """Open a capture, or import files into a private temporary one that lasts as long as the result.

    Files are redacted as `options` say, or else the nearest configuration. `tables` builds the tables too. `name` is
    what reports call the files, if not the first one's name.
    """
    names = [os.fspath(s) for s in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    captures = [given for given in names if is_capture(Path(given))]
    if captures and len(names) > 1:
        raise TapdiffError(f"{captures[0]} is a capture, and is read alone: `tapdiff merge` joins captures")
    if captures and tables:
        require_capture(Path(captures[0]))
    if captures and (not tables or can_refresh(Path(captures[0]))):
        return open_capture(Path(captures[0]), on_progress=on_progress)
    scratch = Path(tempfile.mkdtemp(prefix="tapdiff-"))
    try:
        if captures:  # a read-only one, whose tables must be built elsewhere
            link_log(Path(captures[0]), scratch / "capture")
        else:
            patterns = compile_patterns(options.redact) if options else load_patterns()
            import_files(names, scratch / "capture", patterns=patterns)
        capture = open_capture(scratch / "capture", tables=tables, on_progress=on_progress)
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    first = "standard input" if names[0] == "-" else as_text(names[0])
    name = name or first + (f" and {len(names) - 1} more" if names[1:] else "")
    capture = replace(capture, name=name)
    weakref.finalize(capture, shutil.rmtree, scratch, ignore_errors=True)
    return capture
