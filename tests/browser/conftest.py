"""Pages in a real Chromium. Every test also fails on a console error, a dialog or a request to the network."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tapdiff.analysis.report.html import render_html
from tests.support.pages import migration

PATIENCE_MS = 60_000


@pytest.fixture(scope="package")
def browser():
    """Closed after this folder: while Playwright is open, no other test in the process can run an event loop."""
    chromium = shutil.which("chromium")
    if not chromium:
        reason = "chromium is not on the PATH (on Debian: apt-get install chromium)"
        (pytest.fail if os.environ.get("TAPDIFF_REQUIRE_BROWSER") else pytest.skip)(reason)
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@pytest.fixture(scope="package")
def window(browser):
    """A new context costs much more than a new tab. Its first tab keeps the window open."""
    with browser.new_context() as context:
        context.new_page()
        yield context


@pytest.fixture
def open_url(browser, window):
    """Opens an address. With keywords for Playwright, the page gets a context of its own."""
    pages, problems = [], []

    def open_page(url, **options):
        own = re.sub("[?#].*", "", url), "data:"
        pages.append(page := browser.new_page(**options) if options else window.new_page())
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
        # A server that a test has stopped cannot answer.
        page.on("console", lambda line: "net::ERR_" in line.text or problems.append(line))
        for event in ("pageerror", "dialog"):
            page.on(event, lambda what: problems.append(what))
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        if page.context is window and page.url != "about:blank":
            page.evaluate("localStorage.clear()")
        page.close()
    assert problems == []


@pytest.fixture
def visit(open_url, tmp_path):
    """Opens a page's HTML from a file."""

    def open_file(html, fragment="", **options):
        file = tmp_path / "report.html"
        file.write_text(html, encoding="utf-8")
        return open_url(file.as_uri() + fragment, **options)

    return open_file


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    return migration(tmp_path_factory.mktemp("migration"))


@pytest.fixture(scope="session")
def report(migrated):
    return render_html(migrated)
