"""`record --view`. The page has a process of its own, so that it never holds up the proxy."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tapdiff.tap.errors import TapdiffError


@contextmanager
def viewing(capture: Path, config: Path | None) -> Iterator[subprocess.Popen[bytes]]:
    """Serve the page until the block ends or this process dies. Its address is printed before the block begins."""
    options = ["--config", str(config)] if config else []
    # -P: no module in the working directory may take the place of ours.
    command = [sys.executable, "-P", "-m", "tapdiff", "view", "--until-input-ends", *options, "--", str(capture)]
    # In a session of its own, it outlasts the Ctrl-C that ends the recording.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout
        if not (address := process.stdout.readline()):
            raise TapdiffError("the page of --view could not be served")
        print(address.decode(), end="", flush=True)
        yield process
