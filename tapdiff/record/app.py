"""The recorded command's process, and the signals that end a recording."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable, Mapping, Sequence

from tapdiff.cli.interruption import SIGNALLED, STOP_SIGNALS
from tapdiff.record.settings import python_settings
from tapdiff.record.watchdog import watchdog
from tapdiff.tap.errors import TapdiffError

GRACE_SECONDS = 30


class App:
    """With a command, a signal is the command's to act on, and recording goes on until it has ended."""

    def __init__(self) -> None:
        self.stop_requested = asyncio.Event()
        self.stop_status = 0  # as if the signal had ended this process
        self.on_signal: Callable[[], None] = lambda: None
        self._process: asyncio.subprocess.Process | None = None
        self._passed_on = False
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, self._signalled, number)

    async def run(self, command: Sequence[str], settings: Mapping[str, str]) -> int:
        if self.stop_requested.is_set():
            return self.stop_status
        environment = {**os.environ, **settings, **python_settings(settings)}
        with watchdog() as watch:
            try:
                # Descriptors that the shell opened, as for <(...), are the command's. Python's own are never inherited.
                self._process = await asyncio.create_subprocess_exec(
                    *command, env=environment, close_fds=False, preexec_fn=watch
                )
            except OSError as error:
                raise TapdiffError(f"cannot run {command[0]}: {error.strerror}") from None
            if self.stop_requested.is_set():
                self._send(signal.SIGTERM)
            status = await self._process.wait()
        return status if status >= 0 else SIGNALLED - status

    def _signalled(self, number: signal.Signals) -> None:
        self.stop_status = SIGNALLED + number
        self.stop_requested.set()
        self.on_signal()
        if number == signal.SIGINT and _in_foreground():
            return  # the terminal sent it to the command too, and an interactive one may carry on
        self._send(signal.SIGKILL if self._passed_on and number != signal.SIGHUP else number)
        self._passed_on = True
        asyncio.get_running_loop().call_later(GRACE_SECONDS, self._send, signal.SIGKILL)

    def _send(self, number: signal.Signals) -> None:
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                self._process.send_signal(number)


def _in_foreground() -> bool:
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
