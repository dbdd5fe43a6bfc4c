"""The HTML report and `tapdiff view`, in Chromium. Times run from the action until the browser shows the result."""

import itertools
import random
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks import workloads as w
from benchmarks.timing import Rows, against, run
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.store.log import LogWriter
from tests.support import traffic as t
from tests.support.cli import TAPDIFF

TRIES = 5
VIEWED_CALLS = 100_000


@contextmanager
def _tab() -> Iterator[Page]:
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.set_default_timeout(300_000)
        yield tab


def _median_seconds(action: Callable[[int], object], numbers: list[int]) -> float:
    seconds = []
    for number in numbers:
        began = time.perf_counter()
        action(number)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def page() -> Rows:
    def open_page(_: int) -> None:
        tab.goto("about:blank")
        tab.goto(file.as_uri())
        tab.wait_for_selector(".has-script #verdict")

    workloads = {"3,000 streamed pairs": w.streams(3000), "An agent run of 300 turns": w.agent(300)}
    file = Path("page.html").absolute()
    yield "Comparison", "`compare`", "With `--html` (times that)", "The page", "Opening it"
    with _tab() as tab:
        for title, exchanges in workloads.items():
            command = ("compare", w.imported(title, exchanges), title)
            plain, writing = run(*command).seconds, run(*command, "--html", file).seconds
            size, opening = file.stat().st_size / 1e6, _median_seconds(open_page, list(range(TRIES)))
            yield title, f"{plain:.2f} s", against(writing, plain), f"{size:.1f} MB", f"{opening:.2f} s"


def _call(number: int) -> Exchange:
    answer = t.completion(f"Answer {number}:{w.prose(150, number)}.")
    return t.on_chat(f"Order {number}?", answer if number % 10 else t.chat_chunks(answer), {"order": 1 << 60 | number})


def viewer() -> Rows:
    def shown(number: int) -> None:
        tab.locator(".chosen .block.assistant", has_text=f"Answer {number}:").wait_for(state="attached")

    def load(number: int) -> None:
        tab.goto("about:blank")
        tab.goto(f"{url}#call={number}")
        shown(number)

    def jump(number: int) -> None:
        tab.evaluate(f"location.hash = 'call={number}'")
        shown(number)

    def search(number: int) -> None:
        tab.locator("#search").fill(f"answer {number}:")
        shown(number)

    def record(_: int) -> None:
        log.write([_call(number := next(new_numbers))])
        shown(number)

    def row(title: str, action: Callable[[int], None]) -> tuple[str, str]:
        numbers = random.Random(title).sample(range(1, VIEWED_CALLS + 1), TRIES)
        return title, against(_median_seconds(action, numbers), checking)

    new_numbers = itertools.count(VIEWED_CALLS + 1)
    checking = run("check", w.imported("capture", map(_call, range(1, VIEWED_CALLS + 1)))).seconds
    yield f"With {VIEWED_CALLS:,} calls", "Time (times `check` on them)"
    with _tab() as tab, LogWriter(Path("capture")) as log:
        began = time.perf_counter()
        with subprocess.Popen([TAPDIFF, "view", "capture", "--no-open"], stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().strip()
                load(VIEWED_CALLS // 2)
                yield "From the command to a call", against(time.perf_counter() - began, checking)
                tab.locator("#pill").wait_for()
                yield "From the command to the verdict", against(time.perf_counter() - began, checking)
                yield row("Loading the page on a call", load)
                tab.locator("#count:empty").wait_for(state="attached")
                yield row("Going to another call", jump)
                yield row("Searching", search)
                tab.evaluate("location.hash = 'view=latest'")
                yield row("A new call appearing", record)
            finally:
                server.terminate()
