"""What a command costs, and the floor that it is held against."""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tests.support.cli import TAPDIFF

type Rows = Iterator[Sequence[str]]

# A child's peak memory counts from its parent's, so a small process starts each command.
_METER = """
import os, sys, time
began = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    megabytes: float  # of its largest process


def run(*arguments: object, program: object = TAPDIFF) -> Cost:
    command = [sys.executable, "-S", "-c", _METER, *map(str, (program, *arguments))]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    has_idle_app = arguments[-2:] == ("--", "true")  # `record` and `serve` object that it makes no call
    if done.returncode != (2 if has_idle_app else 0):
        sys.exit(f"{' '.join(command[4:8])} ended with status {done.returncode}\n{done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def floor_seconds(hars: Iterable[Path]) -> float:
    """Return the time that the standard library takes only to parse the files, their bodies and their events."""
    began = time.perf_counter()
    for har in hars:
        for entry in json.loads(har.read_bytes())["log"]["entries"]:
            json.loads(entry["request"]["postData"]["text"])
            for line in entry["response"]["content"]["text"].split("\n"):
                if line.startswith(("data: {", "{")):
                    json.loads(line.removeprefix("data: "))
    return time.perf_counter() - began


def against(seconds: float, reference: float) -> str:
    return f"{seconds:.2f} s ({seconds / reference:.2f})"


def megabytes_in(folder: Path | str) -> float:
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()) / 1e6
