"""The bounded queue between the addon and the writer process."""

import contextlib
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from dataclasses import replace

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.recorder.diagnostics import ErrorReporter, LostCalls
from tapdiff.tap.recorder.messages import (
    CallCounts,
    Checkpoint,
    RawExchange,
    SocketClosed,
    SocketData,
    SocketOpened,
    WriterConfig,
    WriterMessage,
    WriterStart,
)
from tapdiff.tap.store.log import new_writer_name

MAX_BACKLOG_BYTES = 256 << 20
BATCH_BYTES = 1 << 20
BATCH_SECONDS = 0.02  # fewer, larger batches wake this process's threads less often, and compress better

TOO_SLOW = "the disk cannot keep up"
WRITER_DIED = "the process that writes the log died, and died again when it was restarted"


class Outbox:
    """`put` never waits. What does not fit is counted as lost."""

    def __init__(self, config: WriterConfig, errors: ErrorReporter) -> None:
        self.lost_calls = LostCalls(config.capture, errors)
        self._counts = CallCounts()
        self._queue: deque[WriterMessage] = deque()
        self._backlog = 0
        self._closing = False
        self._changed = threading.Condition()
        self._open_sockets: dict[str, Exchange] = {}  # as the writer knows them
        self._start = WriterStart(config, new_writer_name())
        self._writer: subprocess.Popen[bytes] | None = None
        if not self._start_writer():
            raise TapdiffError("the process that writes the log did not start")
        self._sender = threading.Thread(target=self._send, daemon=True)
        self._sender.start()

    def put(self, message: WriterMessage) -> bool:
        fits = self._enqueue(message, MAX_BACKLOG_BYTES)
        if not fits:
            self.lost_calls.add(TOO_SLOW)
        return fits

    def offer(self, checkpoint: Checkpoint) -> bool:
        """Queue a call in flight, unless it could take the room of one that has finished."""
        return self._enqueue(checkpoint, MAX_BACKLOG_BYTES // 2)

    def close(self) -> CallCounts:
        """Waits until everything is written."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._sender.join()
        self._deliver([])  # a writer that died while idle has left its segment open
        self._end_writer()
        self.lost_calls.close()
        self._counts.lost = self.lost_calls.counts
        return self._counts

    def _enqueue(self, message: WriterMessage, most_bytes: int) -> bool:
        size = message.size
        with self._changed:
            fits = not size or not self._backlog or self._backlog + size <= most_bytes
            if fits:
                self._queue.append(message)
                self._backlog += size
                self._changed.notify()
        return fits

    def _send(self) -> None:
        while batch := self._next_batch():
            if (counts := self._deliver(batch)) is None:
                counts = CallCounts()
                counts.lost[WRITER_DIED] = _calls_in(batch)
            self._counts.add(counts)
            for cause, count in (+counts.lost).items():
                self.lost_calls.add(cause, count)
            for message in batch:
                if isinstance(message, SocketOpened):
                    self._open_sockets[message.handshake.id] = message.handshake
                elif isinstance(message, SocketClosed):
                    del self._open_sockets[message.socket]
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

    def _deliver(self, batch: list[WriterMessage]) -> CallCounts | None:
        """Have a batch written. A writer that has died is replaced, and the new one gets the batch again."""
        if (counts := self._round_trip(batch)) is not None:
            return counts
        self._end_writer()
        self._start = replace(
            self._start,
            name=new_writer_name(),
            earlier_names=[*self._start.earlier_names, self._start.name],
            open_sockets=list(self._open_sockets.values()),
        )
        return self._round_trip(batch) if self._start_writer() else None

    def _start_writer(self) -> bool:
        with contextlib.suppress(OSError):
            # -P: no module in the working directory may take the place of ours.
            self._writer = subprocess.Popen(
                [sys.executable, "-P", "-m", "tapdiff.tap.recorder.writer_process"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        return self._round_trip(self._start) is not None

    def _end_writer(self) -> None:
        if writer := self._writer:
            self._writer = None
            writer.communicate()

    def _round_trip(self, payload: WriterStart | list[WriterMessage]) -> CallCounts | None:
        if not (writer := self._writer):
            return None
        assert writer.stdin and writer.stdout
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            pickle.dump(payload, writer.stdin, pickle.HIGHEST_PROTOCOL)
            writer.stdin.flush()
            reply: CallCounts = pickle.load(writer.stdout)
            return reply
        return None


def _calls_in(batch: list[WriterMessage]) -> int:
    """Return how many calls are lost with a batch. Each WebSocket that has messages in it loses at least one."""
    finished = sum(isinstance(message, RawExchange) and not message.exchange.in_flight for message in batch)
    return finished + len({message.socket for message in batch if isinstance(message, SocketData)})
