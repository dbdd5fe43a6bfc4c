"""The commands and the Python API, run as a user runs them."""

import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchmarks import workloads as w
from benchmarks.timing import Rows, against, floor_seconds, megabytes_in, run
from tapdiff.tap.exchange import Exchange

PROTOCOLS = {"responses": "Responses", "chat": "Chat", "anthropic": "Messages", "gemini": "Gemini"}
STARTS = 3


def startup() -> Rows:
    w.write_hars(w.streams(5), Path("small"))
    run("import", "small", "-o", "capture")
    run("snapshot", "capture", "-o", "snapshot")
    commands = [
        "--help",
        "check small/0000.har",
        "check capture",
        "compare capture capture",
        "gateway capture capture",
        "show capture",
        "sql capture SELECT(1)",
        "explain",
        "import small -o new",
        "export capture -o new/out.har",
        "merge capture -o new",
        "scrub capture -o new",
        "snapshot capture -o new",
        "record new -- true",
        "serve capture -- true",
    ]

    def best(*arguments: str, **options: object) -> float:
        seconds = []
        for _ in range(STARTS):
            shutil.rmtree("new", ignore_errors=True)
            Path("new").mkdir()
            seconds.append(run(*arguments, **options).seconds)
        return min(seconds)

    python = best("-c", "pass", program=sys.executable)
    yield "Command", "Time (times Python's own start)"
    for command in commands:
        yield f"`{command}`", against(best(*command.split()), python)


def streams() -> Rows:
    return _import_and_compare({f"5,000 on {title}": w.streams(5000, name) for name, title in PROTOCOLS.items()})


def agents() -> Rows:
    lengths = {"responses": 800, "chat": 800, "anthropic": 400, "gemini": 400}
    return _import_and_compare(
        {f"{turns} turns on {PROTOCOLS[name]}": w.agent(turns, name) for name, turns in lengths.items()}
        | {
            "400 turns, compacted every 100": w.agent(400, compacts=100),
            "400 turns whose first message changes": w.agent(400, "chat", tells_time=True),
            "400 turns that keep only the last 100": w.agent(400, "chat", window=100),
            "400 turns with a 300 kB image": w.agent(400, image=True),
            "400 turns with 200 kB of tools": w.agent(400, "chat", tools=100),
            "The same on Responses, which echoes the tools": w.agent(400, tools=100),
            "10 runs of 100 turns, interleaved": w.interleaved(*(w.agent(100, seed=seed) for seed in range(10))),
        }
    )


def _import_and_compare(workloads: Mapping[str, Iterable[Exchange]]) -> Rows:
    yield "Workload", "Floor", "`import` (times the floor)", "`compare` (times both floors)", "Capture", "HAR"
    for title, exchanges in workloads.items():
        floor = floor_seconds(w.write_hars(exchanges, Path("hars")))
        importing, comparing = run("import", "hars", "-o", "capture"), run("compare", "capture", "capture")
        yield (
            title,
            f"{floor:.1f} s",
            against(importing.seconds, floor),
            against(comparing.seconds, 2 * floor),
            f"{megabytes_in('capture'):.1f} MB",
            f"{megabytes_in('hars'):.0f} MB",
        )
        for folder in ("hars", "capture"):
            shutil.rmtree(folder)


def chains() -> Rows:
    captures = [
        w.imported("separate", w.chain(2000, linked=False)),
        w.imported("chain", w.chain(2000, linked=True)),
        w.imported("system", w.chain(2000, linked=True, adds_system=True)),
    ]
    yield "Command", "2,000 separate calls", "A chain (times separate calls)", "A chain that adds system messages"
    for command in ("check X", "compare X X", "gateway X X", "compare X X --html page.html", "serve X -- true"):
        separate, *chained = (run(*command.replace("X", name).split()).processor_seconds for name in captures)
        yield f"`{command}`", f"{separate:.2f} s", *(against(seconds, separate) for seconds in chained)


def memory(*counts: int) -> Rows:
    yield "Calls", "`import`", "`check`", "`compare`"
    for count in counts:
        name = f"calls-{count}"
        w.write_hars(w.chain(count, linked=False), Path(f"{name}-hars"))
        costs = [run("import", f"{name}-hars", "-o", name), run("check", name), run("compare", name, name)]
        yield f"{count:,}", *(f"{cost.megabytes:,.0f} MB, {cost.seconds:.1f} s" for cost in costs)


def api() -> Rows:
    w.imported("run", w.agent(1000))
    codes = [
        "tapdiff.load",
        "tapdiff.load('run').exchanges",
        "tapdiff.load('run').items",
        "tapdiff.check('run').findings",
        "tapdiff.compare('run', 'run').pairs",
    ]
    loading, *costs = (run("-c", f"import tapdiff; {code}", program=sys.executable) for code in codes)
    yield "Code", "Time (times the first row)", "Peak memory"
    for code, cost in zip(["Importing the API", *(f"`{code}`" for code in codes[1:])], [loading, *costs], strict=True):
        yield code, against(cost.seconds, loading.seconds), f"{cost.megabytes:,.0f} MB"


def snapshots() -> Rows:
    yield "Capture", "`check` on it", "`snapshot` (times that)", "`check` on the snapshot (times that)", "Snapshot"
    for title, exchanges in {"1,000 streams": w.streams(1000), "An agent run of 200 turns": w.agent(200)}.items():
        checking = run("check", w.imported(title, exchanges)).seconds
        costs = [run("snapshot", title, "-o", folder := f"{title} snapshot"), run("check", folder)]
        times = [against(cost.seconds, checking) for cost in costs]
        yield title, f"{checking:.2f} s", *times, f"{megabytes_in(folder):.1f} MB"
