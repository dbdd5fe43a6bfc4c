"""The executor for a Dask cluster that shares the captures' storage."""

import logging
import os
import pickle
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tapdiff.analysis.batches import Executor
from tapdiff.analysis.batches.keys import code_version
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.store.folder import is_capture

_CONNECT_SECONDS = 3
_FIRST_WORKER_SECONDS = 3  # for a cluster that has only just been started
_NO_WORKERS_SECONDS = 20  # long enough for a worker that died to be started again
_POLL_SECONDS = 1


@contextmanager
def on_cluster(address: str, captures: Sequence[Path], executor: Executor) -> Iterator[Executor]:
    """Yield the executor with the cluster's workers in place of this machine's, once they have proved fit."""
    try:
        import distributed
    except ImportError:
        raise TapdiffError("--scheduler needs Dask: install dask[distributed] beside tapdiff") from None
    with _without_logs():
        try:  # given no address, Dask would start a cluster of its own
            with warnings.catch_warnings(action="ignore"):  # of other versions, of which only tapdiff's own matters
                connect: Any = distributed.Client
                client = connect(address or "none://", timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, AssertionError):
            raise TapdiffError(f"no Dask scheduler answers at {address}: give its address as tcp://HOST:PORT") from None
        try:
            cluster = _Cluster(client, address)
            yield replace(executor, spread=cluster.spread, workers=cluster.require_workers(captures))
        finally:
            with suppress(OSError):
                client.close(timeout=_CONNECT_SECONDS)


@contextmanager
def _without_logs() -> Iterator[None]:
    """What goes wrong is reported as an error in one line, and not in the tracebacks that Dask logs."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("distributed", "distributed.client"))}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


class _Cluster:
    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address

    def require_workers(self, captures: Sequence[Path]) -> int:
        """Return how many batches the workers take at once."""
        with self._errors_in_one_line():
            with suppress(TimeoutError):
                self._client.wait_for_workers(1, _FIRST_WORKER_SECONDS)
            if not (threads := sum(self._client.nthreads().values())):
                raise TapdiffError(f"the Dask scheduler at {self._address} has no workers")
            self._client.run(_runner(), _task(_require_access, captures))
        return int(threads)

    def spread(self, function: Callable[[Any], Any], jobs: Sequence[Any]) -> Iterator[Any]:
        """Dask runs a job again on another worker if its own dies."""
        with self._errors_in_one_line():
            futures = [self._client.submit(_runner(), _task(function, job), pure=False) for job in jobs]
            futures.reverse()
            while futures:
                yield self._result(futures.pop())

    def _result(self, future: Any) -> Any:
        last_seen = time.monotonic()
        while time.monotonic() - last_seen < _NO_WORKERS_SECONDS:
            try:
                return pickle.loads(future.result(_POLL_SECONDS))
            except TimeoutError:
                if self._client.nthreads():
                    last_seen = time.monotonic()
        raise TapdiffError(f"the Dask scheduler at {self._address} has lost all its workers")

    @contextmanager
    def _errors_in_one_line(self) -> Iterator[None]:
        from distributed import KilledWorker

        try:
            yield
        except ImportError as error:
            raise TapdiffError(f"a Dask worker cannot import {error.name}: install tapdiff on every worker") from None
        except KilledWorker:
            raise TapdiffError("each Dask worker that took one batch died: give the workers more memory") from None
        except CancelledError:
            raise TapdiffError(f"the connection to the Dask scheduler at {self._address} was lost") from None
        except (OSError, RuntimeError) as error:
            raise TapdiffError(f"the Dask cluster at {self._address} failed: {error}") from None


def _runner() -> Callable[[bytes], bytes]:
    """Dask sends a local function as its code, and its argument is bytes, so the scheduler needs no tapdiff."""

    def tapdiff_job(task: bytes) -> bytes:
        return pickle.dumps(pickle.loads(task)())

    return tapdiff_job


def _task(function: Callable[[Any], Any], job: object) -> bytes:
    return pickle.dumps(partial(_run, code_version(), pickle.dumps(partial(function, job))))


def _run(version: str, job: bytes) -> Any:
    """Every job checks, since a worker can join at any time."""
    if version != code_version():
        raise TapdiffError("a Dask worker has another version of tapdiff: install this one on every worker")
    return pickle.loads(job)()


def _require_access(captures: Sequence[Path]) -> None:
    for path in captures:
        if not (is_capture(path) and os.access(path, os.W_OK)):
            raise TapdiffError(f"a Dask worker cannot read and write {path}: put the capture on shared storage")
