"""`record --view`. The page has a process of its own, so that it never holds up the proxy."""

import signal
import subprocess
import sys
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from tapdiff.cli.interruption import restoring_signal_handlers
from tapdiff.cli.output import remark
from tapdiff.tap.errors import TapdiffError


class ViewProcess(AbstractContextManager["ViewProcess"]):
    """Serves the page from `start` until the block ends or this process dies."""

    def __init__(self, capture: Path, config: Path | None) -> None:
        arguments = [*(["--config", str(config)] if config else []), "--", str(capture)]
        # -P: no module in the working directory may take the place of ours.
        self._command = [sys.executable, "-P", "-m", "tapdiff", "view", "--until-input-ends", *arguments]
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Print the page's address once it has one."""
        # In a session of its own, it outlasts the Ctrl-C that ends the command.
        process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self._process = process
        assert process.stdout
        if not (address := process.stdout.readline()):
            raise TapdiffError("the page of --view could not be served")
        print(address.decode(), end="", flush=True)

    def wait_for_reader(self) -> None:
        """In a terminal, go on serving until Ctrl-C. A script is never held up."""
        if self._process and sys.stdin.isatty() and sys.stderr.isatty():
            with suppress(KeyboardInterrupt), restoring_signal_handlers():
                signal.signal(signal.SIGINT, signal.default_int_handler)  # so the command's status stays the run's
                remark("The recording has ended. The page is served until Ctrl-C.")
                self._process.wait()

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.communicate()  # which ends its input
