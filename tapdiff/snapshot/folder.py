"""Makes a snapshot's files, and brings a folder up to date with them."""

import codecs
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from tapdiff.analysis.compare.times import reads_as_timestamp
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.diff.volatile import Mask, is_id
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.options import Options
from tapdiff.snapshot.ids import Renamer, created_resource, name_ids
from tapdiff.snapshot.layout import FILE_NAME, SUFFIX, lay_out
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.importers.entry import SNAPSHOT_FILE, Damaged
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.redact import Redactor, compile_patterns
from tapdiff.tap.snapshot.calls import CallWriter
from tapdiff.tap.snapshot.files import read_calls, write_file
from tapdiff.tap.store.capture import StoredCapture
from tapdiff.tap.store.folder import is_capture, replacing
from tapdiff.tap.store.gc import no_collections

_MOST_NAMED = 3  # files or tests in one line; the rest are counted


class SnapshotFile(NamedTuple):
    content: bytes
    tests: frozenset[str]


@dataclass
class FolderUpdate:
    folder: Path
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # an earlier snapshot's files, of which this run has no call
    removed: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        groups = {"added": self.added, "changed": self.changed, "removed": self.removed, "unchanged": self.unchanged}
        counts = [f"{counted(len(names), 'file')} {verb}" for verb, names in groups.items() if names]
        yield f"Snapshot {self.folder}: {', '.join(counts)}."
        if self.kept:
            yield (
                f"Kept {counted(len(self.kept), 'file')} whose tests or conversations made no call in this run: "
                f"{listed(self.kept, _MOST_NAMED)}. If you ran all tests, --prune removes such files."
            )


def files_of(capture: StoredCapture, options: Options) -> dict[str, SnapshotFile]:
    """Return a capture's snapshot, by file name."""
    if lost := [notice for notice in capture.notices if notice.kind not in ("unreadable-entry", "unfinished-log")]:
        raise TapdiffError(f"{capture.name} is incomplete, which a snapshot would hide: {lost[0].message}")
    # The files go into git, and the capture may be older than a pattern or than this release's redaction.
    redactor = Redactor(compile_patterns(options.redact))
    files = make_files(_redacted(capture, redactor), options)
    # An early call may hold a password that only a later one gave away.
    return make_files(_redacted(capture, redactor), options) if redactor.passwords else files


def _redacted(capture: StoredCapture, redactor: Redactor) -> Iterator[tuple[Call, Exchange]]:
    by_id = {call.id: call for call in capture.calls}
    for exchange in capture.exchanges(capture.calls):
        call, clean = by_id[exchange.id], redactor.redact(exchange)
        yield call if clean == exchange else replace(read_call(clean), number=call.number), clean


@no_collections()
def make_files(recorded: Iterable[tuple[Call, Exchange]], options: Options) -> dict[str, SnapshotFile]:
    """Return the snapshot of calls, each given with its exchange, in any order."""
    writer = CallWriter([options.pair_by] if options.pair_by else [])
    written = {call: writer.write(call, exchange) for call, exchange in recorded}
    layout = lay_out(Traffic(sorted(written, key=lambda call: call.number)), written)
    names = {name: name_ids(name, calls) for name, calls in layout.items()}
    # One test may use a file that another uploaded.
    resources = {
        given: names[name][given]
        for name, calls in layout.items()
        for given in map(created_resource, calls)
        if given and given in names[name]
    }
    files = {}
    for name, calls in layout.items():
        renamer = Renamer(ChainMap(names[name], resources) if resources else names[name])
        content = write_file(renamer.call(written[call]) for call in calls)
        files[name] = SnapshotFile(content, frozenset(call.test for call in calls if call.test))
    return files


def require_snapshot_folder(folder: Path) -> None:
    if is_capture(folder):
        raise TapdiffError(f"{folder} is a capture: name a snapshot's folder, or a new one")
    if folder.exists() and not folder.is_dir():
        raise TapdiffError(f"{folder} is a file: name a snapshot's folder, or a new one")


def update_folder(folder: Path, files: dict[str, SnapshotFile], *, prune: bool = False) -> FolderUpdate:
    """Write the files that differ. Nothing is written if that would lose another test's calls or a foreign file."""
    require_snapshot_folder(folder)
    update = FolderUpdate(folder)
    tests = frozenset[str]().union(*(file.tests for file in files.values()))
    for name, file in files.items():
        path = folder / name
        if not path.exists():
            update.added.append(name)
        elif (old := _content(path)) == file.content or _lasting(old) == _lasting(file.content):
            update.unchanged.append(name)
        else:
            _require_replaceable(path, old, None if prune else tests)
            update.changed.append(name)
    (update.removed if prune else update.kept).extend(name for name in snapshot_files(folder) if name not in files)
    folder.mkdir(parents=True, exist_ok=True)
    for name in (*update.added, *update.changed):
        with replacing(folder / name, private=False) as written:
            written.write(files[name].content)
    for name in update.removed:
        (folder / name).unlink()
    return update


def snapshot_files(folder: Path) -> list[str]:
    """Return the names of the files in a folder that `update_folder` wrote. A copy under another name is the user's."""
    paths = (path for path in sorted(folder.glob(f"*{SUFFIX}")) if FILE_NAME.fullmatch(path.name) and path.is_file())
    return [path.name for path in paths if _is_ours(_content(path))]


def _content(path: Path) -> bytes:
    """Return a file as it was written, whatever a checkout on Windows or an editor made of it."""
    return path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def _lasting(content: bytes) -> tuple[str, list[str], list[str]]:
    """Return what a file holds apart from the app's timestamps, so that a later day alone rewrites no file."""
    text, mask = content.decode(errors="replace"), Mask()  # a team's pattern could match across the YAML
    fixed = [value for slot, value in mask.times(text).items() if not reads_as_timestamp(slot, value)]
    return mask(text), fixed, list(filter(is_id, mask.found(text)))


def _is_ours(content: bytes) -> bool:
    return bool(SNAPSHOT_FILE.search(content))


def _require_replaceable(path: Path, old: bytes, tests: frozenset[str] | None) -> None:
    """Raise if a file is not a snapshot's, or holds calls of other tests than these."""
    if old.strip() and not _is_ours(old):
        raise TapdiffError(f"{path} already exists, and is not a snapshot file: move it")
    if tests is not None and (missing := sorted(set(_tests_in(old)) - tests)):
        raise TapdiffError(
            f"{path} also holds calls of {listed(missing, _MOST_NAMED)}, since these tests share a conversation: "
            "run them together, or drop their calls with --prune"
        )


def _tests_in(content: bytes) -> Sequence[str]:
    try:
        return [call.test for call in read_calls(content) if call.test]
    except Damaged:  # as by a merge conflict, which writing the file again resolves
        return []
