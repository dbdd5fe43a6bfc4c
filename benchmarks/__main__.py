"""Measure the figures of docs/performance.md. Needs Linux, and an otherwise idle machine.

    python -m benchmarks [NAME ...] [--write]

Each measure yields the rows of one table, the first being its header.
"""

import argparse
import os
import re
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

from benchmarks import analysis, browser, recorder, serve

PAGE = Path(__file__).absolute().parent.parent / "docs" / "performance.md"
MEASURES = {
    "startup": analysis.startup,
    "streams": analysis.streams,
    "agents": analysis.agents,
    "chains": analysis.chains,
    "memory": partial(analysis.memory, 10_000, 100_000),
    "million": partial(analysis.memory, 1_000_000),
    "api": analysis.api,
    "snapshots": analysis.snapshots,
    "serve": serve.lookups,
    "page": browser.page,
    "viewer": browser.viewer,
    "rate": recorder.rate,
    "delay": recorder.delay,
    "disk": recorder.disk,
    "recorder-memory": recorder.memory,
}


def measure(name: str) -> str:
    """Print a measure's table as it comes, and return it."""
    lines: list[str] = []
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for row in MEASURES[name]():
            lines.append(f"| {' | '.join(row)} |\n" + ("" if lines else "| --- " * len(row) + "|\n"))
            print(lines[-1], end="", flush=True)
    return "".join(lines)


def write(name: str, table: str) -> None:
    """Replace the table that follows a measure's command."""
    before, command, after = PAGE.read_text().partition(f"\n    python -m benchmarks {name}\n\n")
    if not command:
        raise SystemExit(f"{PAGE.name} has no command for {name}")
    PAGE.write_text(before + command + table + re.sub(r"\A(?:\|.*\n)*", "", after))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(MEASURES)}")
    parser.add_argument("--write", action="store_true", help=f"put the tables into {PAGE.name}")
    options = parser.parse_args()
    if unknown := set(options.names) - MEASURES.keys():
        parser.error(f"there is no measure named {min(unknown)}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every command would compile its source again
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    for name in options.names or MEASURES:
        print(f"\n{name}")
        began = time.perf_counter()
        table = measure(name)
        print(f"({time.perf_counter() - began:.0f} s)")
        if options.write:
            write(name, table)
