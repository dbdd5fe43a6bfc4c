"""The server of `tapdiff view`, on a thread of the test's process."""

import asyncio
import threading
from contextlib import contextmanager

from tapdiff.analysis.findings.options import Options
from tapdiff.view.checking import choose_command
from tapdiff.view.live_page import LivePage
from tapdiff.view.server import Server, listen


def live_page(capture, after=None):
    page = LivePage(*choose_command(str(capture), after and str(after), Options()), Options())
    page.refresh()
    return page


@contextmanager
def viewing(capture, after=None):
    """Yields the page's address."""
    stopped = threading.Event()
    with listen(0) as listener:
        server, page = Server(listener), live_page(capture, after)
        thread = threading.Thread(target=lambda: asyncio.run(server.run(page, stopped.is_set)))
        thread.start()
        try:
            yield server.url
        finally:
            stopped.set()
            thread.join()
