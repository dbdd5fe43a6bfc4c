"""A capture too large to hold: a row for each call, from which chosen calls are loaded."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Notice
from tapdiff.tap.model import Call
from tapdiff.tap.store.calls_file import CallsFile, Interner
from tapdiff.tap.store.capture import StoredCapture, require_capture, shown_name, with_cut_segments
from tapdiff.tap.store.derive import Part, Progress, exchanges_path, index_path, refresh
from tapdiff.tap.store.gc import no_collections
from tapdiff.tap.store.parallel import Spread, in_parallel
from tapdiff.tap.store.tables import integers, read_table, write_table

type Table = Any  # of pyarrow, which has no type annotations
type BuildColumns = Callable[[list[Call]], Table]


@dataclass(frozen=True)
class CallLocations:
    """Where some calls are. It can be sent to another process."""

    path: Path
    name: str
    numbers: Mapping[str, Mapping[int, int]]  # by part, and by the call's position in it

    @no_collections()
    def load(self) -> StoredCapture:
        """Return a capture of only these calls, with their own numbers and without notices."""
        calls, interner = [], Interner()
        for stem, numbers in self.numbers.items():
            for call, number in zip(_read(self.path, stem, interner, numbers), numbers.values(), strict=True):
                call.number = number
                calls.append(call)
        return StoredCapture(self.path, self.name, sorted(calls, key=attrgetter("number")), [])


@dataclass(frozen=True, eq=False)
class CaptureIndex:
    """Each table that it gives has a row for each call, so the call with `number` N is row N - 1."""

    path: Path
    name: str
    notices: list[Notice]
    parts: Mapping[str, Part]

    def __len__(self) -> int:
        return sum(part.calls for part in self.parts.values())

    @cached_property
    def places(self) -> Table:
        """`number`, `order`, the count of the request's `items`, and the `part` and `position` that hold the call."""
        return read_table(index_path(self.path))

    def exchanges(self, columns: Sequence[str]) -> Table:
        """Return some columns of the table `exchanges`."""
        return read_table(exchanges_path(self.path), columns)

    def locate(self, numbers: Iterable[int]) -> CallLocations:
        wanted = sorted(set(numbers))
        rows = self.places.select(["part", "position"]).take(integers([number - 1 for number in wanted]))
        found: dict[str, dict[int, int]] = defaultdict(dict)
        for number, stem, position in zip(wanted, rows["part"].to_pylist(), rows["position"].to_pylist(), strict=True):
            found[stem][position] = number
        return CallLocations(self.path, self.name, dict(found))

    def load(self, numbers: Iterable[int]) -> StoredCapture:
        return self.locate(numbers).load()

    def columns(self, build: BuildColumns, version: str, spread: Spread = in_parallel) -> Table:
        """Return the columns that `build` makes, given a segment's calls at a time, without their numbers.

        They are kept until the segment, the readers or `version` change. `spread` maps the work over processes.
        """
        folder = self.path / "derived" / build.__name__
        folder.mkdir(mode=0o700, exist_ok=True)
        files = {
            stem: folder / f"{stem}.{hashlib.sha256(f'{version} {part.checksum}'.encode()).hexdigest()[:16]}"
            for stem, part in self.parts.items()
        }
        for outdated in set(folder.glob("[!.]*")).difference(files.values()):
            outdated.unlink(missing_ok=True)
        missing = [file for file in files.values() if not file.exists()]
        list(spread(partial(_write_columns, self.path, build), missing))
        try:
            table = pa.concat_tables(map(read_table, files.values()))
        except (OSError, pa.ArrowException):
            raise _damaged(self.path) from None
        # The parts are in the order of their stems, so this gives the row in `places` of each row of the table.
        rows = pc.sort_indices(self.places, [("part", "ascending"), ("position", "ascending")])
        return table.take(pc.sort_indices(rows))


def open_index(
    path: Path, *, name: str | None = None, on_progress: Progress | None = None, spread: Spread = in_parallel
) -> CaptureIndex:
    """Return the index of a whole capture that can be written to. No call is read unless its tables are stale."""
    require_capture(path)
    parts = refresh(path, on_progress, spread)
    notices = with_cut_segments(path, (notice for part in parts.values() for notice in part.notices))
    return CaptureIndex(path, name or shown_name(path), notices, dict(sorted(parts.items())))


@no_collections()
def _write_columns(capture: Path, build: BuildColumns, file: Path) -> None:
    write_table(build(_read(capture, file.stem, Interner())), file)


def _read(capture: Path, stem: str, interner: Interner, positions: Collection[int] | None = None) -> list[Call]:
    stored = CallsFile.if_readable(capture, stem)
    if stored is None or (positions and max(positions) >= len(stored.ids)):
        raise _damaged(capture)
    return stored.calls(interner, positions)


def _damaged(capture: Path) -> TapdiffError:
    return TapdiffError(f"{capture / 'derived'} is damaged, or changed while it was read: delete it and try again")
