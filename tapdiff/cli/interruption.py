"""Ctrl-C, SIGTERM and SIGHUP as one KeyboardInterrupt, so that a command clears up after any of them."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

SIGNALLED = 128  # a shell's status for a process that a signal ended, less the signal's number
STOP_SIGNALS = [signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_REPEAT_SECONDS = 1  # `timeout` signals twice, and the second must not cut the clearing up short
_RETRY_SECONDS = 0.05  # long enough for the main thread to leave a finaliser


@contextmanager
def restoring_signal_handlers() -> Iterator[None]:
    """Put the handlers back. An event loop that closes leaves Python's own handlers, not those that it found."""
    earlier = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class Interruption:
    """Making one takes the signals over. In its `with` block, whatever fails after a signal counts as that signal."""

    def __init__(self) -> None:
        self.status = SIGNALLED + signal.SIGINT
        self._signalled_at: float | None = None
        self._dropped = False
        self._retry: threading.Timer | None = None
        sys.unraisablehook = self._on_unraisable
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._signalled)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_error: object) -> None:
        """Raise the interrupt again: libraries turn it into errors of their own, such as ImportError or SystemExit."""
        if self._retry:
            self._retry.cancel()
        if self._signalled_at is not None:
            raise KeyboardInterrupt

    def _signalled(self, number: int, _frame: FrameType | None) -> None:
        if self._dropped or self._signalled_at is None or time.monotonic() - self._signalled_at > _REPEAT_SECONDS:
            self.status, self._signalled_at, self._dropped = SIGNALLED + number, time.monotonic(), False
            raise KeyboardInterrupt

    def _on_unraisable(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """Send the signal again if its interrupt landed in a finaliser, where Python drops it. Each import runs one."""
        if unraisable.exc_type is KeyboardInterrupt:
            self._retry = threading.Timer(_RETRY_SECONDS, self._signal_again)
            self._retry.start()
        elif self._signalled_at is None:  # after a signal, it comes from an object that was left half-made
            sys.__unraisablehook__(unraisable)

    def _signal_again(self) -> None:
        self._dropped = True
        if sys.platform == "win32":  # where os.kill would end the process outright
            signal.raise_signal(self.status - SIGNALLED)
        else:  # this also wakes a main thread that waits in a system call
            os.kill(os.getpid(), self.status - SIGNALLED)
