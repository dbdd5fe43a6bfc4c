"""Watching a capture that is being recorded."""

import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from tapdiff.analysis.check import LiveCheck
from tapdiff.analysis.findings.finding import Finding
from tapdiff.cli.output import console, remark
from tapdiff.config import load_options
from tapdiff.show.lines import print_lines
from tapdiff.show.live_lines import Feed
from tapdiff.show.selection import Filters
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Notice
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.store.folder import is_capture, require_known_format
from tapdiff.tap.store.log import LogTail

_EARLIER_CALLS = 10
_POLL_SECONDS = 0.2


def follow_capture(source: str, filters: Filters, last: int | None) -> None:
    """Shows the last few calls and then each new one, until it is interrupted."""
    path = Path(source)
    if not is_capture(path):
        raise TapdiffError(f"--follow needs a capture's folder, and {source} is none")
    require_known_format(path)
    ignore, screen = load_options().ignore, console()
    tail, live, feed = LogTail(path), LiveCheck(), Feed(screen.width if screen.file.isatty() else None)

    def news() -> Iterator[tuple[Call, list[Finding]]]:
        for record in tail.read_new():
            if isinstance(record, Notice):
                remark(record.message)
                continue
            call = read_call(record)
            findings = [finding for finding in live.findings_for(call) if finding.rule not in ignore]
            if filters.keep(call, findings):
                yield call, [one for one in findings if one.at_least("warning") or one.rule == filters.rule]

    earlier = deque(news(), maxlen=last or _EARLIER_CALLS)
    print_lines([feed.head(), *(line for judged in earlier for line in feed.lines(*judged))], screen)
    while is_capture(path):
        for judged in news():
            print_lines(feed.lines(*judged), screen)
        time.sleep(_POLL_SECONDS)
    raise TapdiffError(f"{source} was removed")
