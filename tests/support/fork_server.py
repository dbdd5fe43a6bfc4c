"""A Python that imports all of tapdiff once, and then forks a process for each request from `processes.py`."""

import atexit
import gc
import importlib
import os
import pickle
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
from functools import cache, partial

from cryptography.hazmat.primitives.asymmetric import rsa
from mitmproxy import certs, options

import tapdiff

_IMPORTED_LATE = ("concurrent.futures.process", "filelock", "genai_prices.data", "jsonschema_rs", "pydantic.main")
_NOT_MODULES = ("tapdiff.record.startup", "tapdiff.record.mitm_script")
_WRITER = "tapdiff.tap.recorder.writer_process"


class WithForkedWriter(subprocess.Popen):
    """A recorder's writer is still its child, but keeps the modules that are loaded."""

    def __init__(self, command, *arguments, **given):
        if command[-1] == _WRITER and threading.active_count() == 1:
            given["preexec_fn"] = partial(run_in_place_of_exec, sys.modules[_WRITER].__file__)
        super().__init__(command, *arguments, **given)


def run_in_place_of_exec(script):
    signal.set_wakeup_fd(-1)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    try:
        runpy.run_path(script, run_name="__main__")
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def preload():
    gc.disable()
    modules = [module.name for module in pkgutil.walk_packages(tapdiff.__path__, "tapdiff.")]
    for name in (*modules, *_IMPORTED_LATE):
        if not name.startswith(_NOT_MODULES):
            importlib.import_module(name)
    rsa.generate_private_key = cache(rsa.generate_private_key)  # each recorder still makes a CA of its own with it
    certs.create_ca("any", "any", options.KEY_SIZE)
    gc.freeze()
    gc.enable()
    subprocess.Popen = WithForkedWriter


def serve(link):
    """Returns only in a new process, which is an orphan by the time that the client learns its id."""
    while True:
        message, streams, _, _ = socket.recv_fds(link, 1 << 20, 3)
        if not message:
            os._exit(0)
        own_session, *request = pickle.loads(message)
        reading, writing = os.pipe()
        if not (middle := os.fork()):
            if os.fork():
                os._exit(0)
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            if own_session:
                os.setsid()
            os.write(writing, b"%d" % os.getpid())
        for descriptor in (*streams, writing):
            os.close(descriptor)
        with os.fdopen(reading, "rb") as process_id:
            if not middle:
                return request
            os.waitpid(middle, 0)
            link.send(process_id.read())


def run(arguments, folder, variables):
    """As `python ARGUMENTS` would."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None
    sys.stdout.reconfigure(line_buffering=sys.stdout.isatty())
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        sys.path.insert(0, "")
        exec(arguments[1], {"__name__": "__main__"})
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


def exit_quickly(status):
    """All that Python does at its end, except to take its modules apart."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    exec(sys.argv[2], {})
    preload()
    # pyarrow and NumPy start threads when they are imported, and look after them in a fork.
    with socket.socket(fileno=int(sys.argv[1])) as client, warnings.catch_warnings(action="ignore"):
        quick_exit, *request = serve(client)
    try:
        run(*request)
    except SystemExit as ending:
        if quick_exit and isinstance(ending.code, int):
            exit_quickly(ending.code)
        raise
