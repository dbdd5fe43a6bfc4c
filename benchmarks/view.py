"""`tapdiff view` on a large capture, in a real browser. The traffic is scripted, and every tenth call is streamed.

    python -m benchmarks.view [CALLS] [--capture FOLDER]

Times are on the clock, from the action until the browser shows the result.
"""

import argparse
import random
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from itertools import batched
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.page import words
from tapdiff.tap.store.derive import refresh
from tapdiff.tap.store.folder import create_capture
from tapdiff.tap.store.log import LogWriter
from tests.support import traffic as t
from tests.support.cli import TAPDIFF

TRIES = 5


def call(number):
    answer = t.completion(f"Answer {number}: {words(25)}.")
    return t.on_chat(
        f"Order {number}: {words(30)}?",
        answer if number % 10 else t.chat_chunks(answer),
        {"id": f"call-{number}", "order": number},
    )


def write(capture, calls):
    create_capture(capture)
    with LogWriter(capture) as log:
        for numbers in batched(range(1, calls + 1), 100):
            log.write(list(map(call, numbers)))
    refresh(capture)


def measure(url, capture, calls, browser):
    def shown(page, number):
        page.locator(".chosen .block.assistant", has_text=f"Answer {number}:").wait_for(state="attached")

    def report(name, action):
        seconds = []
        for number in random.Random(name).sample(range(1, calls + 1), TRIES):
            start = time.perf_counter()
            action(number)
            seconds.append(time.perf_counter() - start)
        print(f"{name}: first {seconds[0]:.2f} s, median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s")

    def load(number):
        page.goto("about:blank")
        page.goto(f"{url}#call={number}")
        shown(page, number)

    def jump(number):
        page.evaluate(f"location.hash = 'call={number}'")
        shown(page, number)

    def search(number):
        page.locator("#search").fill(f"answer {number}:")
        shown(page, number)

    def record(_):
        number = next(new_numbers)
        log.write([call(number)])
        shown(page, number)

    page, new_numbers = browser.new_page(), iter(range(calls + 1, calls + TRIES + 1))
    page.set_default_timeout(0)
    start = time.perf_counter()
    report("Loading the page on a call, during the first check", load)
    page.locator("#pill").wait_for()
    print(f"The verdict, after the address: {time.perf_counter() - start:.1f} s")
    report("Loading the page on a call", load)
    page.locator("#count:empty").wait_for(state="attached")
    report("Going to another call", jump)
    report("Searching", search)
    page.evaluate("location.hash = 'view=latest'")
    with LogWriter(capture) as log:
        report("A new call appearing", record)


def run(capture, calls):
    start = time.perf_counter()
    with subprocess.Popen([TAPDIFF, "view", capture, "--no-open"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            print(f"{calls:,} calls. The address: {time.perf_counter() - start:.1f} s")
            with sync_playwright() as playwright:
                measure(url, capture, calls, playwright.chromium.launch(executable_path=shutil.which("chromium")))
        finally:
            server.terminate()
    print(f"Largest process: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10:,} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("calls", type=int, nargs="?", default=100_000)
    parser.add_argument("--capture", type=Path, help="Keep the generated capture here, or use the one that is there.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        original, copy = options.capture or Path(scratch, "original"), Path(scratch, "copy")
        if not original.exists():
            write(original, options.calls)
        refresh(original)
        run(shutil.copytree(original, copy), options.calls)
