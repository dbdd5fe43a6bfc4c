"""Real processes that start with tapdiff already imported, since the imports take longer than most commands do.

A test of Python's start or end, or of what is imported, asks for a `fresh` one.
"""

import atexit
import ctypes
import os
import pickle
import socket
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path
from subprocess import PIPE

TAPDIFF = Path(sys.executable).with_name("tapdiff")
PATIENCE = 300

_PR_SET_CHILD_SUBREAPER = 36
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")
_FORKABLE_OPTIONS = {"stdin", "stdout", "stderr", "text", "encoding", "cwd", "env", "start_new_session"}
_one_at_a_time = threading.Lock()


def _start_settings(variables):
    return {name: value for name, value in variables.items() if name.startswith(_READ_AT_START)}


@cache
def _fork_server(before_imports):
    """The link to it, and the settings that its Python started with."""
    link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        script = Path(__file__).with_name("fork_server.py")
        command = [sys.executable, "-P", script, str(theirs.fileno()), before_imports]
        server = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, pass_fds=[theirs.fileno()])
    atexit.register(server.communicate)
    atexit.register(link.close)
    return link, _start_settings(os.environ)


def _fork(link, request, streams):
    """This process adopts the new one, so that it can wait for it as for any child."""
    prctl = ctypes.CDLL(None).prctl
    with _one_at_a_time:
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        try:
            socket.send_fds(link, [pickle.dumps(request)], streams)
            return int(link.recv(32))
        finally:
            prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


class Process(subprocess.Popen):
    """On Linux, `tapdiff ...` and `python -c ...` are forked. What a fork could not honour is started as usual.

    `before_imports` repeats the lines of the code that have an effect only before tapdiff is imported.
    """

    def __init__(self, command, *, fresh=False, before_imports="", quick_exit=False, **options):
        command = list(map(str, command))
        variables = dict(options.get("env") or os.environ)
        self._request = None
        if (
            not fresh
            and sys.platform == "linux"
            and (command[0] == str(TAPDIFF) or command[:2] == [sys.executable, "-c"])
            and options.keys() <= _FORKABLE_OPTIONS
            and _start_settings(variables) == _fork_server(before_imports)[1]
        ):
            arguments = command[1:] if command[0] == sys.executable else command
            variables = {name: os.fspath(value) for name, value in variables.items()}
            folder = Path(options.get("cwd") or "").absolute()
            self._link = _fork_server(before_imports)[0]
            self._request = options.get("start_new_session"), quick_exit, arguments, folder, variables
        super().__init__(command, **options)

    def _execute_child(self, *arguments):
        if not self._request:
            return super()._execute_child(*arguments)
        ends = arguments[10:16]  # of the three pipes, each for reading and for writing; -1 where there is none
        streams = [number if end == -1 else end for number, end in enumerate((ends[0], ends[3], ends[5]))]
        self.pid, self._child_created = _fork(self._link, self._request, streams), True
        return self._close_pipe_fds(*ends)


def run(command, input=None, **options):
    """As `subprocess.run`, with the output captured as text."""
    given = {"stdin": subprocess.DEVNULL if input is None else PIPE, "stdout": PIPE, "stderr": PIPE, "text": True}
    with Process(command, quick_exit=True, **given | options) as process:
        try:
            output = process.communicate(input, PATIENCE)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, *output)
