"""The bounded queue between the addon and the writer process."""

import contextlib
import pickle
import subprocess
import sys
import threading
import time
from collections import deque

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.recorder.diagnostics import ErrorReporter, LostCalls
from tapdiff.tap.recorder.messages import CallCounts, SocketData, WriterConfig, WriterMessage

MAX_BACKLOG_BYTES = 256 << 20
BATCH_BYTES = 1 << 20
BATCH_SECONDS = 0.02  # fewer, larger batches wake this process's threads less often, and compress better

TOO_SLOW = "the disk cannot keep up"
WRITER_DIED = "the process that writes the log has died"


class Outbox:
    """`put` never waits. What does not fit is counted as lost."""

    def __init__(self, config: WriterConfig, errors: ErrorReporter) -> None:
        self.lost_calls = LostCalls(config.capture, errors)
        self._counts = CallCounts()
        self._queue: deque[WriterMessage] = deque()
        self._backlog = 0
        self._closing = False
        self._changed = threading.Condition()
        # -P: no module in the working directory may take the place of ours.
        self._writer = subprocess.Popen(
            [sys.executable, "-P", "-m", "tapdiff.tap.recorder.writer_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        if self._round_trip(config) is None:
            raise TapdiffError("the process that writes the log did not start")
        self._sender = threading.Thread(target=self._send, daemon=True)
        self._sender.start()

    def put(self, message: WriterMessage) -> bool:
        size = message.size
        with self._changed:
            fits = not size or not self._backlog or self._backlog + size <= MAX_BACKLOG_BYTES
            if fits:
                self._queue.append(message)
                self._backlog += size
                self._changed.notify()
        if not fits:
            self.lost_calls.add(TOO_SLOW)
        return fits

    def close(self) -> CallCounts:
        """Waits until everything is written."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._sender.join()
        self._writer.communicate()
        self.lost_calls.close()
        self._counts.lost = self.lost_calls.counts
        return self._counts

    def _send(self) -> None:
        while batch := self._next_batch():
            if (counts := self._round_trip(batch)) is None:
                self.lost_calls.add(WRITER_DIED, sum(not isinstance(message, SocketData) for message in batch) or 1)
            else:
                self._counts.add(counts)
                for cause, count in counts.lost.items():
                    self.lost_calls.add(cause, count)
            with self._changed:
                self._backlog -= sum(message.size for message in batch)
            batch.clear()

    def _next_batch(self) -> list[WriterMessage]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closing)
        if self._backlog < BATCH_BYTES and not self._closing:
            time.sleep(BATCH_SECONDS)
        batch: list[WriterMessage] = []
        size = 0
        while self._queue and size < BATCH_BYTES:
            batch.append(self._queue.popleft())
            size += batch[-1].size
        return batch

    def _round_trip(self, payload: WriterConfig | list[WriterMessage]) -> CallCounts | None:
        assert self._writer.stdin and self._writer.stdout
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            pickle.dump(payload, self._writer.stdin, pickle.HIGHEST_PROTOCOL)
            self._writer.stdin.flush()
            reply: CallCounts = pickle.load(self._writer.stdout)
            return reply
        return None
