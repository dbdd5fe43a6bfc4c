"""A capture that is made in one go, or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tap.store.folder import create_capture


@contextmanager
def new_capture(path: Path) -> Iterator[None]:
    """Create a capture, and take it away again if filling it fails, since half of one would pass for the whole."""
    existed = path.is_dir()
    create_capture(path)
    try:
        yield
    except BaseException:
        for child in path.iterdir():
            if child.is_dir():
                shutil.rmtree(child)
            else:
                child.unlink()
        if not existed:
            path.rmdir()
        raise
