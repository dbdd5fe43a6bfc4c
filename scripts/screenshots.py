"""Renews docs/images from the demo. Run `make demo` first, and then: python -m scripts.screenshots"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from examples.scripted_server import ScriptedServer
from tests.support.recording import recording

IMAGES = Path("docs/images")
REPORT = Path("build/demo/report.html")
APP = Path("examples/order_assistant/on_responses_hasty.py")
SLOW_PACE_SECONDS = 0.3  # between events, so that a stream can be caught halfway


def save(page, name, height):
    page.screenshot(path=IMAGES / f"{name}.png", clip={"x": 0, "y": 0, "width": 1280, "height": height})


def of_report(page):
    page.goto(REPORT.resolve().as_uri())
    save(page, "report", 945)
    page.locator(".finding", has_text="system-prompt-lost").locator(".ref").first.click()
    save(page, "conversation", 720)
    page.get_by_label("Filter").select_option("streamed")
    page.locator(".chosen button[data-tab=stream]").click()
    page.locator(".chosen").screenshot(path=IMAGES / "stream.png")


def of_recording(page):
    with tempfile.TemporaryDirectory() as folder, ScriptedServer(pace=SLOW_PACE_SECONDS) as server:
        arguments = "--view", "--upstream", server.base_url, "--", sys.executable, APP
        with recording(Path(folder, "live"), *arguments, env={"BROWSER": "true"}) as run:
            page.set_viewport_size({"width": 1280, "height": 600})
            page.goto(re.search(r"http://\S+token=\S+", run.output)[0])
            page.locator(".chosen:has(.pulse) .block.assistant", has_text=re.compile(r"(\w+ ){4}")).wait_for()
            save(page, "view", 400)
            run.wait()


if __name__ == "__main__":
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for take in (of_report, of_recording):
            take(browser.new_page(viewport={"width": 1280, "height": 945}))
