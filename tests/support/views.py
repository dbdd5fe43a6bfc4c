"""The views of `show` on some exchanges, as a pipe gets them."""

import io

from rich.console import Console

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.show.lines import print_lines
from tests.support.traffic import capture_of


def traffic_of(*exchanges):
    return Traffic(capture_of(*exchanges).calls)


def text_of(lines):
    console = Console(file=io.StringIO(), force_terminal=False)
    print_lines(lines, console)
    return console.file.getvalue()
