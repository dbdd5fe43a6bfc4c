"""The bounded queue between the addon and the scribe's process."""

import contextlib
import pickle
import subprocess
import sys
import threading
import time
from collections import deque

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.recorder.alarms import Alarms, Losses
from tapdiff.tap.recorder.messages import Message, SocketMessage, Tally, WriterConfig

MAX_BACKLOG_BYTES = 256 << 20
BATCH_BYTES = 1 << 20
BATCH_SECONDS = 0.02  # fewer, larger batches wake this process's threads less often, and compress better

TOO_SLOW = "the disk cannot keep up"
SCRIBE_DIED = "the process that writes the log has died"


class Outbox:
    """`put` never waits. What does not fit is counted as lost."""

    def __init__(self, assignment: WriterConfig, alarms: Alarms) -> None:
        self.losses = Losses(assignment.capture, alarms)
        self._tally = Tally()
        self._queue: deque[Message] = deque()
        self._backlog = 0
        self._closing = False
        self._changed = threading.Condition()
        # -P: a module named `tap` in the working directory is not ours.
        self._scribe = subprocess.Popen(
            [sys.executable, "-P", "-m", "tapdiff.tap.recorder.writer_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        if self._ask(assignment) is None:
            raise TapdiffError("the process that writes the log did not start")
        self._sender = threading.Thread(target=self._send, daemon=True)
        self._sender.start()

    def put(self, message: Message) -> bool:
        size = message.size
        with self._changed:
            fits = not size or not self._backlog or self._backlog + size <= MAX_BACKLOG_BYTES
            if fits:
                self._queue.append(message)
                self._backlog += size
                self._changed.notify()
        if not fits:
            self.losses.add(TOO_SLOW)
        return fits

    def close(self) -> Tally:
        """Waits until everything is written."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._sender.join()
        self._scribe.communicate()
        self.losses.close()
        self._tally.lost = self.losses.counts
        return self._tally

    def _send(self) -> None:
        while batch := self._next_batch():
            if (tally := self._ask(batch)) is None:
                self.losses.add(SCRIBE_DIED, sum(not isinstance(message, SocketMessage) for message in batch) or 1)
            else:
                self._tally.add(tally)
                for cause, count in tally.lost.items():
                    self.losses.add(cause, count)
            with self._changed:
                self._backlog -= sum(message.size for message in batch)
            batch.clear()

    def _next_batch(self) -> list[Message]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closing)
        if self._backlog < BATCH_BYTES and not self._closing:
            time.sleep(BATCH_SECONDS)
        batch: list[Message] = []
        size = 0
        while self._queue and size < BATCH_BYTES:
            batch.append(self._queue.popleft())
            size += batch[-1].size
        return batch

    def _ask(self, question: WriterConfig | list[Message]) -> Tally | None:
        assert self._scribe.stdin and self._scribe.stdout
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            pickle.dump(question, self._scribe.stdin, pickle.HIGHEST_PROTOCOL)
            self._scribe.stdin.flush()
            answer: Tally = pickle.load(self._scribe.stdout)
            return answer
        return None
