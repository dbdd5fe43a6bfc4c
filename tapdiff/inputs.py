"""Opens what `check` and `compare` judge: whole if it is small, and as indexes to split into batches if not."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from tapdiff.analysis.batches import LOG_BYTES_PER_CALL, Executor, Input, LargeCapture
from tapdiff.sources import CaptureFolder
from tapdiff.tap.store.capture import require_readable
from tapdiff.tap.store.derive import can_refresh, current_parts, refresh, shortened_segments
from tapdiff.tap.store.folder import log_bytes

_LEAST_LOG_BYTES = 100  # of a short call, to estimate how many a log holds


@contextmanager
def opened(folders: Sequence[CaptureFolder], executor: Executor, scheduler: str | None = None) -> Iterator[list[Input]]:
    """Yield the captures, to be judged within the block. With the address of a `scheduler`, its cluster does that."""
    for folder in folders:
        require_readable(folder.path)
    if scheduler is None and sum(_size(folder, executor) for folder in folders) <= executor.unsplit_size:
        with executor.progress("Reading") as advance:
            whole: list[Input] = [folder.open(on_progress=advance) for folder in folders]
        yield whole
        return
    from tapdiff.tap.store.index import open_index  # Arrow is slow to import

    folders = [folder.writable() for folder in folders]
    with ExitStack() as stack:
        if scheduler is not None:
            from tapdiff.analysis.batches.cluster import on_cluster

            executor = stack.enter_context(on_cluster(scheduler, [one.path.absolute() for one in folders], executor))
        indexes = []
        for folder in folders:
            index = open_index(folder.path, name=folder.name, spread=executor.spreader("Reading"))
            indexes.append(folder.kept_for(replace(index, path=folder.path.absolute())))
        yield [LargeCapture(index, executor) for index in indexes]


def _size(folder: CaptureFolder, executor: Executor) -> int:
    """Return how many short calls take as much memory as the capture."""
    path, calls = folder.path, folder.imported
    size = log_bytes(path)
    if calls is None:
        is_writable = can_refresh(path) and not shortened_segments(path)
        parts = (refresh(path, None, executor.spreader("Reading")) if is_writable else current_parts(path)).values()
        unread = max(size - sum(part.segment_size for part in parts), 0)
        calls = sum(part.calls for part in parts) + unread // _LEAST_LOG_BYTES
    return calls + size // LOG_BYTES_PER_CALL
