"""A Python that imports all of tapdiff once, and then forks a process for each request from `processes.py`."""

import atexit
import gc
import importlib
import os
import pickle
import pkgutil
import runpy
import socket
import sys
import tempfile
import threading
import warnings

import tapdiff

_IMPORTED_LATE = ("concurrent.futures.process", "filelock", "genai_prices.data", "jsonschema_rs", "pydantic.main")
_NOT_MODULES = ("tapdiff.record.startup", "tapdiff.record.mitm_script")


def preload():
    gc.disable()
    modules = [module.name for module in pkgutil.walk_packages(tapdiff.__path__, "tapdiff.")]
    for name in (*modules, *_IMPORTED_LATE):
        if not name.startswith(_NOT_MODULES):
            importlib.import_module(name)
    gc.freeze()
    gc.enable()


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
