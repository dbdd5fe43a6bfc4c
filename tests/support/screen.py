"""The command, run in this process, with a pipe or a terminal for its output."""

import os
import pty
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from unittest.mock import patch

from typer.testing import CliRunner

from tapdiff.cli.app import app

_COLOUR_SETTINGS = ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "COLUMNS")


def printed(*arguments):
    """Standard output, as a pipe gets it. A refusal raises TapdiffError."""
    done = CliRunner().invoke(
        app, list(map(str, arguments)), catch_exceptions=False, env=dict.fromkeys(_COLOUR_SETTINGS)
    )
    assert done.exit_code == 0, done.output
    return done.stdout


def on_terminal(*arguments, width=100, **variables):
    """All that a pseudo-terminal is sent on standard output."""
    ours, theirs = pty.openpty()
    env = {name: value for name, value in os.environ.items() if name not in _COLOUR_SETTINGS}
    env |= {"TERM": "xterm", "COLUMNS": str(width)} | variables
    with ThreadPoolExecutor(1) as pool, patch.dict(os.environ, env, clear=True):
        sent = pool.submit(_read_all, ours)
        with os.fdopen(theirs, "w", encoding="utf-8") as terminal, redirect_stdout(terminal):
            app(list(map(str, arguments)), standalone_mode=False)
        return sent.result().decode().replace("\r\n", "\n")


def _read_all(descriptor):
    sent = b""
    with os.fdopen(descriptor, "rb", buffering=0) as end, suppress(OSError):  # how Linux says that the other end closed
        while piece := end.read(1 << 16):
            sent += piece
    return sent


def unstyled(text):
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


def squeezed(text):
    """The lines, with each run of spaces as one."""
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]
