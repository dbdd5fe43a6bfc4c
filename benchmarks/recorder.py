"""The recorder beside its peers, each measured in the same run, on loopback. claude-tap is taken from PATH."""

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
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.dataset

from benchmarks.recorder_load import Load, drive, request, words
from benchmarks.timing import Rows, megabytes_in

ROUNDS = 3
SERVER = Path(__file__).absolute().with_name("recorder_load.py")
BIN = Path(sys.executable).parent
DIRECT, OURS, BARE, FLOW_FILE, CLAUDE_TAP = (
    "No proxy",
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


@contextmanager
def _peers(*names: str) -> Iterator[list[Peer]]:
    """Start the scripted server, and the peers in front of it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # if it is ignored, the peers would ignore it too
    with subprocess.Popen([sys.executable, SERVER], stdout=subprocess.PIPE) as server:
        try:
            with Bench(Path.cwd(), int(server.stdout.readline()), shutil.which("claude-tap")).peers(*names) as peers:
                yield peers
        finally:
            server.terminate()


def _medians(figures_of: Callable[[Load], Sequence[float]], *load: Any) -> dict[str, list[float]]:
    """Return each peer's figures under a load, and last its microseconds of processor time for each event."""
    rounds = defaultdict(list)
    with _peers(DIRECT, OURS, BARE, FLOW_FILE, CLAUDE_TAP) as peers:
        for _, peer in itertools.product(range(ROUNDS), peers):
            before, done = peer.cpu_seconds(), peer.load(*load)
            peer.settle()
            rounds[peer.name].append((*figures_of(done), (peer.cpu_seconds() - before) / done.events * 1e6))
    return {name: list(map(statistics.median, zip(*figures, strict=True))) for name, figures in rounds.items()}


def rate() -> Rows:
    medians = _medians(lambda load: [load.events / load.seconds], [request(200)] * 200, 8)
    yield "Through", "Events a second", "tapdiff, times that", "Processor time an event"
    for name, (events, cost) in medians.items():
        yield name, f"{events:,.0f}", f"{medians[OURS][0] / events:.2f}", f"{cost:.1f} µs"


def delay() -> Rows:
    medians = _medians(lambda load: statistics.quantiles(load.delays_ms, n=100)[49::49], [request(100, 10)] * 20, 20)
    yield "Through", "Median", "99th percentile"
    for name, (median, tail, _) in medians.items():
        yield name, f"{median:.2f} ms", f"{tail:.2f} ms"


def _agent_runs(runs: int, turns: int) -> Iterator[bytes]:
    chance = random.Random(2)
    for _ in range(runs):
        history = [{"role": "user", "content": "".join(words(3200, chance))} for _ in range(10)]
        for _ in range(turns):
            yield request(100, history=history)
            history += [{"role": role, "content": "".join(words(100, chance))} for role in ("assistant", "user")]


def disk() -> Rows:
    workloads = {"500 streams": [request(200)] * 500, "10 agent runs of 50 turns": list(_agent_runs(10, 50))}
    yield "Workload", "Recorded by", "On disk", "tapdiff's share of that"
    for title, requests in workloads.items():
        with _peers(OURS, FLOW_FILE, CLAUDE_TAP) as peers:
            for peer in peers:
                peer.load(requests, 1)
                peer.settle()
        sizes = {peer.name: megabytes_in(peer.folder) for peer in peers}
        for name, size in sizes.items():
            yield title, name, f"{size:.1f} MB", f"{sizes[OURS] / size:.1%}"


def memory() -> Rows:
    yield "After", "The proxy", "The process that writes"
    with _peers(OURS) as [peer]:
        for done in range(200, 10_001, 200):
            peer.load([request(20)] * 200, 8)
            if done in (1000, 5000, 10_000):
                proxy, *others = peer.memory_mb()
                yield f"{done:,} calls", f"{proxy:.0f} MB", f"{max(others):.0f} MB"
