"""The layout of a capture's folder, and its format version."""

import math
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from tapdiff.tap.errors import TapdiffError

FORMAT_VERSION = 2
MANIFEST = "capture.json"
SEGMENT_SUFFIX = ".seg"
_MANIFEST_LOCK = ".lock"

# A recording leaves the lesser of these free on its disk, for the app. More would refuse a disk that has ample room.
RESERVED_BYTES = 512 << 20
RESERVED_SHARE = 0.05


class Manifest(msgspec.Struct):
    format: int
    segments: list[str] = []  # every one that was begun, so that a copy which lacks one is known


def is_capture(path: Path) -> bool:
    return (path / MANIFEST).is_file() and (path / "log").is_dir()


def refuse_url(path: Path, wanted: str) -> None:
    """The URL is not quoted, since it may hold a password."""
    if path.parts[:1] in (("http:",), ("https:",)):
        raise TapdiffError(f"got a URL where {wanted} belongs: --help shows the order of the arguments")


def create_capture(path: Path) -> list[Path]:
    """Claim a new or empty folder, and return the folders made for it. Of two processes that try at once, one fails."""
    refuse_url(path, "the new capture's folder")
    if str(path) == "-":
        raise TapdiffError("a capture is a folder, and cannot go to standard output: `tapdiff export` writes a file")
    try:
        require_unused(path)
        return _lay_out(path)
    except FileExistsError:
        raise _already_exists(path) from None
    except OSError as error:
        raise TapdiffError(f"cannot create {path}: {error.strerror}") from None


def require_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise _already_exists(path)


def _already_exists(path: Path) -> TapdiffError:
    return TapdiffError(f"{path} already exists, and a capture is never overwritten: choose a new folder")


def _lay_out(path: Path) -> list[Path]:
    new_folders = missing_folders(path)
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with create_private(path / MANIFEST) as manifest:
            manifest.write(msgspec.json.encode(Manifest(FORMAT_VERSION)) + b"\n")
        path.chmod(0o700)
        with create_private(path / ".gitignore") as ignore:
            ignore.write(b"*\n")
        (path / "log").mkdir(mode=0o700)
    except FileExistsError:  # the folder is another process's
        raise
    except BaseException:
        remove_capture(path, new_folders)
        raise
    return new_folders


def missing_folders(path: Path) -> list[Path]:
    """Those that making `path` would make, innermost first."""
    return [folder for folder in (path, *path.parents) if not os.path.lexists(folder)]


def remove_capture(path: Path, new_folders: Sequence[Path]) -> None:
    """Takes away a capture's own files, and the folders that were made for it unless they hold something else."""
    for name in ("log", "derived", "tables"):
        shutil.rmtree(path / name, ignore_errors=True)
    for name in (".gitignore", _MANIFEST_LOCK, MANIFEST):
        with suppress(OSError):
            (path / name).unlink()
    for folder in new_folders:
        with suppress(OSError):
            folder.rmdir()


def _read_manifest(path: Path) -> Manifest:
    try:
        return msgspec.json.decode((path / MANIFEST).read_bytes(), type=Manifest)
    except msgspec.DecodeError as error:
        raise TapdiffError(f"{path / MANIFEST} is damaged: {error}") from None


def add_to_manifest(path: Path, segment_names: Iterable[str]) -> None:
    from filelock import FileLock  # slow to import, and only writers need it

    with FileLock(path / _MANIFEST_LOCK, mode=0o600):
        names = sorted({*_read_manifest(path).segments, *segment_names})
        with replacing(path / MANIFEST) as file:
            file.write(msgspec.json.format(msgspec.json.encode(Manifest(FORMAT_VERSION, names))) + b"\n")


def require_known_format(path: Path) -> None:
    if (version := _read_manifest(path).format) > FORMAT_VERSION:
        raise TapdiffError(
            f"{path} has capture format {version}, and this tapdiff reads up to {FORMAT_VERSION}: upgrade tapdiff"
        )


def segments(path: Path) -> list[Path]:
    return sorted((path / "log").glob(f"*{SEGMENT_SUFFIX}"))


def segment_path(capture: Path, stem: str) -> Path:
    return capture / "log" / f"{stem}{SEGMENT_SUFFIX}"


def log_bytes(path: Path) -> int:
    total = 0
    for segment in segments(path):
        with suppress(FileNotFoundError):  # old segments may be moved away at any time
            total += segment.stat().st_size
    return total


def spare_bytes(path: Path) -> float:
    """Return how much a recording may still write to a capture's disk."""
    disk = shutil.disk_usage(path)
    if not disk.total:  # some network file systems report no sizes
        return math.inf
    return disk.free - min(RESERVED_BYTES, disk.total * RESERVED_SHARE)


def missing_segments(path: Path) -> list[str]:
    listed = _read_manifest(path).segments  # read first, since a writer lists a segment after it has made it
    return sorted(set(listed) - {segment.name for segment in segments(path)})


def link_log(capture: Path, new: Path) -> None:
    """Make a capture that reads another's log."""
    create_capture(new)
    add_to_manifest(new, _read_manifest(capture).segments)
    for segment in segments(capture):
        link_or_copy(segment, new / "log" / segment.name)


def link_or_copy(original: Path, link: Path) -> None:
    try:
        link.symlink_to(original.resolve(), original.is_dir())
    except OSError:  # Windows lets few users make links
        (shutil.copytree if original.is_dir() else shutil.copyfile)(original, link)


def create_private(path: Path) -> BinaryIO:
    """A new file that only its owner can read."""
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


@contextmanager
def replacing(path: Path, *, private: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. Until then it has a name that readers skip."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with create_private(partial) if private else partial.open("xb") as file:
            if not private and path.exists():
                shutil.copymode(path, partial)
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
