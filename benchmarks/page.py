"""The HTML report of a large comparison: its size, and the time to write and to open it. The traffic is scripted.

    python -m benchmarks.page [PAIRS] [--turns N]

many   PAIRS streamed questions on Chat and on Responses, of which every tenth loses its system prompt
long   one agent run of N turns that sends all its history again each time
"""

import argparse
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tapdiff.analysis.compare import compare
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.report.html import render_html
from tapdiff.tap.store.capture import open_capture
from tapdiff.tap.store.folder import create_capture
from tapdiff.tap.store.log import LogWriter
from tests.support import traffic as t

SYSTEM = "You are the order assistant of a bookshop. Be brief, and never promise a delivery date. " * 10
OPENINGS = 3
chance = random.Random(1)
VOCABULARY = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 9))) for _ in range(3000)]


def words(count):
    return " ".join(chance.choices(VOCABULARY, k=count))


def many(pairs):
    for n in range(pairs):
        question, answer = f"Order {n}: {words(30)}?", words(25)
        instructions = {"instructions": SYSTEM} if n % 10 else {}
        yield (
            t.on_chat([t.system(SYSTEM), t.user(question)], t.chat_chunks(t.completion(answer))),
            t.on_responses(
                question, t.response_events(t.response(f"{answer} {words(3)}")), store=False, **instructions
            ),
        )


def long(turns):
    messages = [t.system(SYSTEM), t.user("Find the fault.")]
    items = list(messages)
    for n in range(turns):
        arguments, output = f'{{"id":"file-{n}"}}', words(300)
        old, new = t.chat_call("read", arguments), t.function_call("read", arguments)
        yield (
            t.on_chat(messages, t.completion(None, old), tools=[t.chat_tool("read")]),
            t.on_responses(items, t.response(new), tools=[t.tool("read", strict=False)], store=False),
        )
        messages += [t.assistant(None) | {"tool_calls": [old]}, t.chat_output(old, output)]
        items += [new, t.function_output(new, output)]


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def opening(browser, url, ready):
    """Median seconds on the clock, and of the page's main thread, which other load on the machine changes less."""

    def once():
        with browser.new_page() as page:
            devtools = page.context.new_cdp_session(page)
            devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
            start = time.perf_counter()
            page.goto(url)
            page.wait_for_selector(ready)
            elapsed = time.perf_counter() - start
            metrics = {one["name"]: one["value"] for one in devtools.send("Performance.getMetrics")["metrics"]}
            return elapsed, metrics["ThreadTime"]

    clock, thread = map(statistics.median, zip(*(once() for _ in range(OPENINGS)), strict=True))
    return f"{clock:.2f} s ({thread:.2f} s of processor)"


def run(name, exchanges, folder, browser):
    paths = [folder / f"{name}-{side}" for side in ("before", "after")]
    for path in paths:
        create_capture(path)
    with LogWriter(paths[0]) as before, LogWriter(paths[1]) as after:
        for old, new in exchanges:
            before.write([old])
            after.write([new])
    result, comparing = timed(lambda: compare(*(open_capture(p, tables=False) for p in paths), Options(), None))
    html, writing = timed(lambda: render_html(result))
    file = folder / f"{name}.html"
    size = file.write_bytes(html.encode())
    summary = opening(browser, file.as_uri(), ".has-script #verdict")
    calls = opening(browser, f"{file.as_uri()}#call=after-{len(result.pairs) // 20}", ".chosen")
    detailed = html.count('"detail":{')
    print(
        f"{name}: {len(result.pairs):,} pairs, {detailed:,} in detail, {size / 1e6:.1f} MB. "
        f"Written in {writing:.1f} s of processor, {writing / comparing:.2f} times the reading and comparing. "
        f"Opens in {summary}, or {calls} on a call."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", type=int, nargs="?", default=10_000)
    parser.add_argument("--turns", type=int, default=300)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        run("many", many(options.pairs), Path(scratch), chromium)
        run("long", long(options.turns), Path(scratch), chromium)
