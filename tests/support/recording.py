"""A real `tapdiff record` process, and a real HTTP client for it."""

import os
import re
import shlex
import signal
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2

from tapdiff.tap.exchange import Exchange, Notice
from tapdiff.tap.store.log import read_log
from tests.support.processes import PATIENCE, TAPDIFF, Process

ASK = {"model": "test-model", "input": "Say hello.", "stream": True}


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def environment(**variables):
    """Without the settings of whoever runs the tests, which could send a call off this machine."""
    kept = {
        k: v
        for k, v in os.environ.items()
        if not re.search(r"(?i)_proxy$|^(azure_openai|openai|anthropic|gemini|google)_", k)
    }
    # That plugin ends an app's test run with five searches for cycles.
    kept |= {"OPENAI_API_KEY": "no-key-needed", "PYTEST_ADDOPTS": "-p no:unraisableexception"}
    return kept | {name: str(value) for name, value in variables.items()}


def stored(capture, kind=Exchange):
    """The notices, or the calls that have finished."""
    records = [record for record in read_log(capture) if type(record) is kind]
    if kind is Notice:
        return records
    return sorted((exchange for exchange in records if not exchange.in_flight), key=lambda exchange: exchange.order)


def in_flight(capture):
    return [record for record in read_log(capture) if type(record) is Exchange and record.in_flight]


class Recording:
    def __init__(self, capture, process, lines):
        self.capture, self.process, self._lines = capture, process, lines

    @property
    def output(self):
        return "".join(self._lines)

    @property
    def settings(self):
        return dict(shlex.split(line)[0].split("=", 1) for line in re.findall(r"export (.*)", self.output))

    @property
    def port(self):
        return int(re.search(r"on 127.0.0.1:(\d+)", self.output)[1])

    def client(self, **options):
        """Set up as the recorder says. In forward mode, give it whole URLs."""
        settings = self.settings
        if "OPENAI_BASE_URL" in settings:
            given = {"base_url": settings["OPENAI_BASE_URL"], "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
        else:
            trusted = ssl.create_default_context(cafile=settings["SSL_CERT_FILE"])
            given = {"proxy": settings["HTTPS_PROXY"], "verify": trusted}
        return httpx2.Client(**given | {"trust_env": False, "timeout": PATIENCE} | options)

    def wait_for(self, text):
        eventually(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output, self.output

    def wait_for_calls(self, count):
        eventually(lambda: len(stored(self.capture)) >= count)

    def writer_id(self):
        """The recorder's only child, when it runs no command."""
        return int(subprocess.check_output(["pgrep", "-P", str(self.process.pid)]))

    def wait(self):
        status = self.process.wait(PATIENCE)
        self._lines.join()
        assert "Traceback" not in self.output and status != -signal.SIGABRT, self.output
        return status

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self.wait()


class _Lines:
    """What a pipe has carried so far."""

    def __init__(self, pipe):
        self._read = []
        self._thread = threading.Thread(target=self._drain, args=[pipe], daemon=True)
        self._thread.start()

    def _drain(self, pipe):
        with pipe:
            for line in pipe:
                self._read.append(line)

    def join(self):
        self._thread.join(PATIENCE)

    def __iter__(self):
        return iter(list(self._read))


@contextmanager
def recording(capture: Path, *arguments, env=None, launcher=(TAPDIFF,)):
    """Ready for traffic inside the block, and ended after it."""
    process = Process(
        [*launcher, "record", capture, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment(**env or {}),
        start_new_session=True,
    )
    running = Recording(capture, process, _Lines(process.stdout))
    try:
        running.wait_for("Recording to" if "--" in arguments else "Stop with Ctrl-C")
        yield running
        if process.poll() is None:
            running.stop()
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def memory_mb(process_id):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process_id)])) / 1024
