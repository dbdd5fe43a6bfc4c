"""The recorder beside its peers, each measured in the same run, on loopback. Needs Linux.

    python benchmarks/recorder.py [rate] [delay] [disk] [memory] [--claude-tap PATH]

rate    events a second, and processor time for each, with the server sending as fast as it can
delay   from the server's sending an event to the client's reading it, over 20 paced streams
disk    what is on disk after short streams, and after agent runs that send 200 kB of history again each turn
memory  the recorder's resident memory over 100,000 calls
"""

import argparse
import asyncio
import itertools
import os
import random
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow.dataset
from recorder_load import Load, drive, request, words

BIN = Path(sys.executable).parent
DIRECT, OURS, BARE, FLOW_FILE, CLAUDE_TAP = (
    "direct",
    "tapdiff",
    "mitmdump, storing nothing",
    "mitmdump -w",
    "claude-tap",
)


@dataclass
class Peer:
    name: str
    port: int
    folder: Path  # holds what it stores, and nothing else
    process_id: int | None = None
    calls: int = 0

    def load(self, requests: Sequence[bytes], at_once: int) -> Load:
        self.calls += len(requests)
        return asyncio.run(drive(self.port, requests, at_once))

    def process_fields(self) -> list[list[str]]:
        """The fields of /proc/PID/stat from the third on, for the peer's process and each of its children."""
        if self.process_id is None:
            return []
        children = subprocess.run(["pgrep", "-P", str(self.process_id)], capture_output=True, text=True).stdout
        stats = (Path(f"/proc/{number}/stat").read_text() for number in (self.process_id, *children.split()))
        return [stat.rpartition(")")[2].split() for stat in stats]

    def cpu_seconds(self) -> float:
        return sum(int(fields[11]) + int(fields[12]) for fields in self.process_fields()) / os.sysconf("SC_CLK_TCK")

    def memory_mb(self) -> list[float]:
        return [int(fields[21]) * os.sysconf("SC_PAGESIZE") / 1e6 for fields in self.process_fields()]

    def settle(self) -> None:
        """Work that it put off is charged to it, and not to whoever is measured next."""
        spent = -1.0
        while spent != (spent := self.cpu_seconds()):
            time.sleep(0.3)


@dataclass
class Bench:
    scratch: Path
    origin: int
    claude_tap: str | None

    @contextmanager
    def peers(self, *names: str) -> Iterator[list[Peer]]:
        """Afterwards, fails unless tapdiff's tables hold every call that it was sent."""
        with ExitStack() as stack:
            peers = [
                stack.enter_context(self._started(name)) for name in names if name != CLAUDE_TAP or self.claude_tap
            ]
            yield peers
        for peer in peers:
            if peer.name == OURS:
                kept = pyarrow.dataset.dataset(peer.folder / "tables" / "exchanges").count_rows()
                if kept != peer.calls:
                    sys.exit(f"tapdiff stored {kept} of {peer.calls} calls")

    @contextmanager
    def _started(self, name: str) -> Iterator[Peer]:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        if name == DIRECT:
            yield Peer(name, self.origin, folder)
            return
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        environment = {key: value for key, value in os.environ.items() if not key.upper().endswith("_PROXY")}
        environment |= {"HOME": str(self.scratch), "XDG_DATA_HOME": str(folder)}
        command = list(map(str, self._command(name, port, folder)))
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, stdout=quiet, stderr=quiet, env=environment, cwd=self.scratch) as process:
            try:
                while not _listens(port):
                    if process.poll() is not None:
                        sys.exit(f"{name} did not start")
                    time.sleep(0.1)
                peer = Peer(name, port, folder, process.pid)
                peer.load([request(5)] * 5, 1)
                peer.settle()
                yield peer
            finally:
                process.send_signal(signal.SIGINT)

    def _command(self, name: str, port: int, folder: Path) -> list[object]:
        origin = f"http://127.0.0.1:{self.origin}"
        if name == OURS:
            return [BIN / "tapdiff", "record", folder, "--upstream", f"{origin}/v1", "--port", port]
        if name == CLAUDE_TAP:
            options = "--tap-client codex --tap-no-launch --tap-no-live --tap-no-open --tap-store-stream-events"
            where = ["--tap-host", "127.0.0.1", "--tap-port", port, "--tap-target", f"{origin}/v1"]
            return [self.claude_tap, *options.split(), *where]
        mitmdump = [BIN / "mitmdump", "-q", "--mode", f"reverse:{origin}@127.0.0.1:{port}"]
        if name == FLOW_FILE:
            return [*mitmdump, "-w", folder / "flows"]
        script = self.scratch / "stream.py"
        script.write_text("def responseheaders(flow):\n    flow.response.stream = True\n")
        return [*mitmdump, "-s", script]


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def rate(bench: Bench, rounds: int) -> None:
    print(f"\nRate: 400 streams of 208 events, 8 at once. Median of {rounds} rounds")
    with bench.peers(DIRECT, OURS, BARE, FLOW_FILE, CLAUDE_TAP) as peers:
        rates, costs = ({peer.name: [] for peer in peers} for _ in range(2))
        for _, peer in itertools.product(range(rounds), peers):
            before = peer.cpu_seconds()
            load = peer.load([request(200)] * 400, 8)
            peer.settle()
            rates[peer.name].append(load.events / load.seconds)
            costs[peer.name].append((peer.cpu_seconds() - before) / load.events * 1e6)
    for name, measured in rates.items():
        ratio = statistics.median(ours / theirs for ours, theirs in zip(rates[OURS], measured, strict=True))
        cost = f"{statistics.median(costs[name]):5.1f} µs of processor time an event" if name != DIRECT else ""
        print(f"  {name:26}{statistics.median(measured):9,.0f} events/s   tapdiff: {ratio:4.2f} times   {cost}")


def delay(bench: Bench, rounds: int) -> None:
    print(f"\nDelay: 40 streams of 100 deltas 10 ms apart, 20 at once. Median of {rounds} rounds")
    with bench.peers(DIRECT, OURS, BARE, FLOW_FILE, CLAUDE_TAP) as peers:
        figures = {peer.name: [] for peer in peers}
        for _, peer in itertools.product(range(rounds), peers):
            before = peer.cpu_seconds()
            load = peer.load([request(100, gap_ms=10)] * 40, 20)
            peer.settle()
            cuts = statistics.quantiles(load.delays_ms, n=100)
            figures[peer.name].append((cuts[49], cuts[98], (peer.cpu_seconds() - before) / load.events * 1e6))
    for name, measured in figures.items():
        median, tail, cost = map(statistics.median, zip(*measured, strict=True))
        spent = f"{cost:5.0f} µs of processor time an event" if name != DIRECT else ""
        print(f"  {name:26}median {median:7.2f} ms   99th percentile {tail:7.2f} ms   {spent}")


def _agent_runs(runs: int, turns: int) -> Iterator[bytes]:
    chance = random.Random(2)
    for _ in range(runs):
        history = [{"role": "user", "content": "".join(words(3200, chance))} for _ in range(10)]
        for _ in range(turns):
            yield request(100, history=history)
            history += [{"role": role, "content": "".join(words(100, chance))} for role in ("assistant", "user")]


def disk(bench: Bench, _rounds: int) -> None:
    workloads = {
        "2,000 streams of 208 events": [request(200)] * 2000,
        "10 agent runs of 50 turns, each sending 200 kB or more of history": list(_agent_runs(10, 50)),
    }
    for title, requests in workloads.items():
        print(f"\nDisk: {title}")
        with bench.peers(OURS, FLOW_FILE, CLAUDE_TAP) as peers:
            for peer in peers:
                peer.load(requests, 1)
                peer.settle()
        sizes = {peer.name: _size(peer.folder) for peer in peers}
        parts = ", ".join(f"{part} {_size(peers[0].folder / part) / 1e6:.2f}" for part in ("log", "tables", "derived"))
        for name, size in sizes.items():
            note = parts if name == OURS else f"tapdiff: 1/{size / sizes[OURS]:.0f}"
            print(f"  {name:26}{size / 1e6:9.2f} MB   {note}")


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def memory(bench: Bench, _rounds: int) -> None:
    print("\nMemory: streams of 28 events, 8 at once, with a new connection for every 25 calls")
    with bench.peers(OURS) as [peer]:
        for done in range(200, 100_001, 200):
            peer.load([request(20)] * 200, 8)
            if done in (1000, 10_000) or done % 25_000 == 0:
                proxy, writer = peer.memory_mb()
                print(f"  after {done:7,} calls   proxy {proxy:4.0f} MB   writer {writer:4.0f} MB", flush=True)


def main() -> None:
    measures = {measure.__name__: measure for measure in (rate, delay, disk, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help="default: all four")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--claude-tap", default=shutil.which("claude-tap"), metavar="PATH", help="default: from PATH")
    options = parser.parse_args()
    if unknown := set(options.measures) - measures.keys():
        parser.error(f"there is no measure named {min(unknown)}")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    if not options.claude_tap:
        print("claude-tap is not installed, and is left out")

    signal.signal(signal.SIGINT, signal.default_int_handler)  # if it is ignored, the peers would ignore it too
    serve = [sys.executable, Path(__file__).with_name("recorder_load.py")]
    with tempfile.TemporaryDirectory() as scratch, subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
        try:
            claude_tap = options.claude_tap and str(Path(options.claude_tap).absolute())
            bench = Bench(Path(scratch), int(server.stdout.readline()), claude_tap)
            for name in options.measures or measures:
                measures[name](bench, options.rounds)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
