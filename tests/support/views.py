"""The views of `show` on some exchanges, as a pipe gets them."""

import io

from rich.console import Console

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.report.differences import ShownCall
from tapdiff.show.difference import DiffSide
from tapdiff.show.lines import print_lines
from tests.support.traffic import capture_of


def traffic_of(*exchanges):
    return Traffic(capture_of(*exchanges).calls)


def text_of(lines):
    console = Console(file=io.StringIO(), force_terminal=False)
    print_lines(lines, console)
    return console.file.getvalue()


def diff_side(*exchanges):
    """The last of a conversation's exchanges, as one side of `show --diff`."""
    traffic = traffic_of(*exchanges)
    call = traffic.calls[-1]
    return DiffSide("a call", ShownCall.of(call, traffic.turn_of.get(call)), exchanges[-1])
