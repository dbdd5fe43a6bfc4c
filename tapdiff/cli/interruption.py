"""Ctrl-C, SIGTERM and SIGHUP as one KeyboardInterrupt, so that a command clears up after any of them."""

import signal
import sys
import time
from types import FrameType

SIGNALLED = 128  # a shell's status for a process that a signal ended, less the signal's number
STOP_SIGNALS = [signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_REPEAT_SECONDS = 1  # `timeout` signals twice, and the second must not cut the clearing up short


class Interruption:
    """Making one takes the signals over. In its `with` block, whatever fails after a signal counts as that signal."""

    def __init__(self) -> None:
        self.status = SIGNALLED + signal.SIGINT
        self._came_at: float | None = None
        sys.unraisablehook = self._swallowed
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._signalled)

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """Libraries turn an interrupt into errors of their own, such as ImportError or SystemExit."""
        if error and self._came_at is not None:
            raise KeyboardInterrupt

    def _signalled(self, number: int, _frame: FrameType | None) -> None:
        if self._came_at is None or time.monotonic() - self._came_at > _REPEAT_SECONDS:
            self.status, self._came_at = SIGNALLED + number, time.monotonic()
            raise KeyboardInterrupt

    def _swallowed(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """Python prints and drops an interrupt that lands in a finaliser, of which each import runs one."""
        if unraisable.exc_type is KeyboardInterrupt:
            sys.setprofile(_interrupt_next_call)
        elif self._came_at is None:  # after a signal, it is that of an object which was left half-made
            sys.__unraisablehook__(unraisable)


def _interrupt_next_call(_frame: FrameType, event: str, _argument: object) -> None:
    if event == "call":
        raise KeyboardInterrupt  # which also unsets this function
