"""Import and compare beside their floor: the standard library only parsing the same JSON. Needs Linux.

    python benchmarks/import_and_compare.py [--streams N ...] [--turns N ...]

streams  single calls, each a Responses stream of 100 deltas
turns    agent runs of that many turns, each turn sending 200 kB of history and all earlier turns again
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent.parent))

from tapdiff.tap.exchange import Exchange
from tests.support import traffic

TAPDIFF = Path(sys.executable).with_name("tapdiff")
AGENT_RUNS = 4


def prose(rng: random.Random, size: int) -> str:
    words = ["".join(rng.choices("etaoinshrdlucmfw", k=rng.randrange(2, 9))) for _ in range(min(size // 4, 3000))]
    return " ".join(rng.choices(words, k=size // 5))[:size]


def streams(count: int) -> Iterator[Exchange]:
    rng = random.Random(0)
    for number in range(count):
        answer = traffic.response(prose(rng, 400), usage=traffic.usage(20, 100))
        yield traffic.on_responses(f"Where is order {number}?", traffic.response_events(answer), store=False)


def agent_runs(turns: int) -> Iterator[Exchange]:
    rng = random.Random(0)
    for _ in range(AGENT_RUNS):
        history = [traffic.user(prose(rng, 2000)) for _ in range(100)]
        for turn in range(turns):
            call = traffic.function_call("read", json.dumps({"id": f"file {turn}"}))
            tools = [traffic.tool("read", strict=True)]
            answer = traffic.response(call, usage=traffic.usage(50_000 + 60 * turn, 9), tools=tools)
            yield traffic.on_responses(history, traffic.response_events(answer), tools=tools, store=False)
            history = [*history, call, traffic.function_output(call, prose(rng, 100))]


def har_entry(exchange: Exchange) -> dict[str, Any]:
    sent = {"mimeType": "application/json", "text": exchange.request_body.decode()}
    received = {"mimeType": "text/event-stream", "text": exchange.response_body.decode()}
    return {
        "request": {"method": "POST", "url": exchange.url, "postData": sent},
        "response": {"status": 200, "content": received},
    }


def write_files(exchanges: Iterable[Exchange], folder: Path, per_file: int) -> list[Path]:
    files = []
    for number, batch in enumerate(batched(exchanges, per_file)):
        files.append(folder / f"{number}.har")
        files[-1].write_text(json.dumps({"log": {"version": "1.2", "entries": list(map(har_entry, batch))}}))
    return files


def floor_seconds(files: list[Path]) -> float:
    began = time.perf_counter()
    for file in files:
        for entry in json.loads(file.read_bytes())["log"]["entries"]:
            json.loads(entry["request"]["postData"]["text"])
            for line in entry["response"]["content"]["text"].split("\n"):
                if line.startswith("data:"):
                    json.loads(line[5:])
    return time.perf_counter() - began


def run(*arguments: object) -> tuple[float, float]:
    """Seconds, and the peak megabytes of its largest process."""
    began = time.perf_counter()
    process = subprocess.Popen([TAPDIFF, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"tapdiff {arguments[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def measure(title: str, exchanges: Iterable[Exchange], per_file: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = write_files(exchanges, folder, per_file)
        floor = floor_seconds(files)
        imports = [run("import", *order, "-o", folder / side) for side, order in (("a", files), ("b", files[::-1]))]
        comparing, peak = run("compare", folder / "a", folder / "b", "--json", folder / "result.json")
        importing = sum(seconds for seconds, _ in imports) / 2
        sizes = [sum(path.stat().st_size for path in paths) / 1e6 for paths in (files, (folder / "a").rglob("*.*"))]
        print(
            f"| {title} | {floor:.1f} s | {importing:.1f} s, {importing / floor:.2f} | "
            f"{comparing:.1f} s, {comparing / (2 * floor):.2f} | {max(peak, *(mb for _, mb in imports)):,.0f} MB | "
            f"{sizes[1]:,.1f} of {sizes[0]:,.0f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", type=int, nargs="*", default=[5000, 50_000])
    parser.add_argument("--turns", type=int, nargs="*", default=[100, 400])
    options = parser.parse_args()
    print("| Workload | Floor | Import | Compare | Peak memory | On disk, of the HAR |\n" + "| --- " * 6 + "|")
    for count in options.streams:
        measure(f"{count:,} streams", streams(count), 1000)
    for count in options.turns:
        measure(f"{AGENT_RUNS} agent runs of {count:,} turns", agent_runs(count), count)
