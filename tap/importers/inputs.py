"""From the paths that a user gives to the files that they stand for."""

import mmap
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.importers.entry import Unreadable, as_text
from tapdiff.tap.store.folder import MANIFEST, is_capture, refuse_url, segments

MAX_FILE_BYTES = 2 << 30  # a file is read into memory whole
STANDARD_INPUT = "-"
_SMALLEST_MAPPED = 1 << 22  # copying a larger file into memory takes longer than parsing it


@dataclass(frozen=True)
class InputFile:
    number: int
    path: str
    size: int
    was_named: bool  # rather than found in a folder
    piped: bytes | None = None  # read in advance, since a worker process may not share the pipe

    @property
    def source(self) -> str:
        return as_text(self.path)

    def read(self) -> bytes | mmap.mmap:
        if self.size > MAX_FILE_BYTES:
            raise Unreadable(f"it is larger than {MAX_FILE_BYTES >> 30} GiB: split it into several files")
        if self.piped is not None:
            return self.piped
        try:
            with Path(self.path).open("rb") as file:
                with suppress(OSError, ValueError):  # not every file system can map
                    if self.size >= _SMALLEST_MAPPED:
                        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
                return file.read()
        except OSError as error:
            raise Unreadable(error.strerror) from None


def find_inputs(paths: Sequence[str]) -> list[InputFile]:
    """A file that is given twice, under whatever name, counts once."""
    inputs: dict[str, InputFile] = {}
    for given in map(os.fspath, paths):
        refuse_url(Path(given), "a file or a capture")
        for path in _files_in(given) if given != STANDARD_INPUT and Path(given).is_dir() else [given]:
            key = path if path == STANDARD_INPUT else os.path.realpath(path)
            if key not in inputs:
                inputs[key] = _input(len(inputs), path, was_named=path == given)
    return list(inputs.values())


def _input(number: int, path: str, was_named: bool) -> InputFile:
    try:
        if path == STANDARD_INPUT:
            piped = _drain(sys.stdin.buffer)
        elif stat.S_ISREG((status := Path(path).stat()).st_mode):
            return InputFile(number, path, status.st_size, was_named)
        else:
            with Path(path).open("rb") as pipe:
                piped = _drain(pipe)
    except OSError as error:
        raise TapdiffError(f"cannot read {as_text(path)}: {error.strerror}") from None
    return InputFile(number, path, len(piped), was_named, piped)


def _drain(pipe: BinaryIO) -> bytes:
    parts, size = [], 0
    while size <= MAX_FILE_BYTES and (part := pipe.read(1 << 20)):
        parts.append(part)
        size += len(part)
    if size > MAX_FILE_BYTES:
        raise TapdiffError(f"the piped input is larger than {MAX_FILE_BYTES >> 30} GiB: split it into several files")
    return b"".join(parts)


def _files_in(folder: str) -> Iterator[str]:
    if is_capture(Path(folder)):
        raise TapdiffError(f"{folder} is already a capture: use it as it is, or join captures with `tapdiff merge`")
    if Path(folder, MANIFEST).is_file() and Path(folder, "derived").is_dir():
        raise TapdiffError(f"{folder} is only part of a capture, as it lacks log/: copy it again")
    if segments(Path(folder)):
        raise TapdiffError(f"{folder} is only part of a capture, as it lacks {MANIFEST}: copy it again")
    for parent, folders, files in os.walk(folder, onerror=_refuse):
        folders[:] = sorted(name for name in folders if _is_searched(Path(parent, name)))
        paths = (os.path.join(parent, name) for name in sorted(files) if not name.startswith("."))  # noqa: PTH118
        yield from (path for path in paths if Path(path).is_file())


def _is_searched(folder: Path) -> bool:
    is_clutter = folder.name.startswith(".") or folder.name in ("node_modules", "__pycache__", "__MACOSX")
    return not is_clutter and not is_capture(folder)


def _refuse(error: OSError) -> None:
    raise TapdiffError(f"cannot read {as_text(error.filename)}: {error.strerror}")
