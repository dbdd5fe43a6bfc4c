"""Standard error, where all of a recording's output goes: standard output is the recorded command's."""

import os
from functools import cache

from rich.console import Console
from rich.text import Text

from tapdiff.analysis.report.escaping import one_line


class _Terminal(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit, and a closed pipe is no reason to stop forwarding."""
        self.drop_output()

    def drop_output(self) -> None:
        """What is still buffered would fail again before each fork and at exit, and so change the status."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


@cache
def _terminal() -> _Terminal:
    return _Terminal(stderr=True, soft_wrap=True, highlight=False)


def print_status(*lines: str | Text) -> None:
    if not lines:
        return
    try:
        _terminal().print(Text("\n").join(Text(one_line(line)) if isinstance(line, str) else line for line in lines))
    except OSError:  # the terminal has gone, or the output is a file on the disk that is full
        _terminal().drop_output()


def print_warning(message: str) -> None:
    print_status(Text(f"tapdiff: {one_line(message)}", "bold red"))
