"""`tapdiff view`"""

import os
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer


def command(
    capture: Annotated[str, typer.Argument(help="A capture, or a file or folder that `import` reads.")],
    after: Annotated[str | None, typer.Argument(help="A second capture, to compare with the first.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port. 0 is any free one.")] = 0,
    open_page: Annotated[bool, typer.Option("--open/--no-open", help="Open the page in a browser.")] = True,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: the nearest tapdiff.toml or pyproject.toml.")
    ] = None,
    until_input_ends: Annotated[bool, typer.Option(hidden=True)] = False,  # for `record --view`
) -> None:
    """Show a capture in the browser, also while it is being recorded.

    The page has the findings of `check`, or of `compare` for two captures. For the folder that `record --gateway`
    wrote, it has those of `gateway`. It is served on 127.0.0.1 until Ctrl-C, at an address with a secret token.

    \b
    Examples:
      tapdiff view captures/live
      tapdiff view captures/before captures/after
      tapdiff view session.har --port 8000 --no-open
    """
    import asyncio

    from tapdiff.cli.interruption import STOP_SIGNALS, restoring_signal_handlers
    from tapdiff.cli.output import remark
    from tapdiff.config import load_options
    from tapdiff.view.checking import choose_command, favour_requests
    from tapdiff.view.live_page import LivePage
    from tapdiff.view.server import Server, listen

    options = load_options(config)
    with listen(port) as listener, restoring_signal_handlers():
        viewed = choose_command(capture, after, options)
        server = Server(listener)
        print(server.url, flush=True)  # a browser that comes early waits on the socket
        if open_page:  # on a thread, since a browser's command may not return until it is closed
            threading.Thread(target=_open_in_browser, args=[server.url], daemon=True).start()
        stopped = threading.Event()
        if until_input_ends:
            threading.Thread(target=_set_at_end_of_input, args=[stopped], daemon=True).start()
        else:
            remark("Stop with Ctrl-C.")
        page = LivePage(*viewed, options)
        favour_requests()
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda *_: stopped.set())
        asyncio.run(server.run(page, stopped.is_set))


def _open_in_browser(url: str) -> None:
    import webbrowser

    from tapdiff.cli.output import remark

    if not webbrowser.open(url):
        remark("no browser was found: open the address yourself")


def _set_at_end_of_input(event: threading.Event) -> None:
    while os.read(0, 1):
        pass
    event.set()
