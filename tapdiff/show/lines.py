"""Lines for a terminal or a pipe. Captured text gets in only as `rich.text.Text`, with its controls escaped."""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.report.escaping import one_line, printable

# Starts every line of a captured text, so that none can pass for a heading or a finding.
GUTTER = Text("│ ", "dim")
_LINES_AT_ONCE = 200
_NARROWEST = 20
_WRAPPED_AT_ONCE = 20_000  # Rich takes more than linear time over one long line


type StyledText = tuple[str, str]  # a text with its controls escaped, and its style


class Line(NamedTuple):
    body: Text
    lead: Text = Text()  # stands before the body
    hang: Text | None = None  # and before the rest of a body that wraps, where that is not `lead` again


class Limit(NamedTuple):
    lines: int
    characters: int


BLANK = Line(Text())


def plain(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)


def spaced(*parts: tuple[str | None, str]) -> Text:
    """Join the texts that are not empty, each in its style."""
    return Text("  ").join(plain(text, style) for text, style in parts if text)


def hanging(lead: Text, body: Text) -> Line:
    return Line(body, lead, Text(" " * lead.cell_len))


def quotation(text: str, limit: Limit | None, style: str = "") -> Iterator[Line]:
    shown = "\n".join(text[: limit.characters].split("\n")[: limit.lines]) if limit else text
    for line in printable(shown.replace("\r\n", "\n").removesuffix("\n")).split("\n"):
        yield Line(Text(line, style), GUTTER)
    if rest := len(text[len(shown) :].rstrip()):
        yield Line(Text(f"… {counted(rest, 'more character')} with --full", "dim"), GUTTER)


def terminal_width(console: Console) -> int | None:
    """Return the width that rows must fit, or None in a pipe, where nothing is cut."""
    return console.width if console.file.isatty() else None


def print_lines(lines: Iterable[Line], console: Console) -> None:
    """Print the lines. Only a terminal's are wrapped: in a pipe, `grep` needs them whole."""
    wrap = console.file.isatty()
    for batch in batched(lines, _LINES_AT_ONCE):
        rows = [
            row for line in batch for row in (_wrapped(line, console) if wrap else [_with_lead(line.lead, line.body)])
        ]
        console.print(Text("\n").join(rows), soft_wrap=True)


def _wrapped(line: Line, console: Console) -> Iterator[Text]:
    room = max(console.width - line.lead.cell_len, _NARROWEST)
    if line.body.cell_len <= room and "\t" not in line.body:
        yield _with_lead(line.lead, line.body)
        return
    pieces = line.body.divide(range(_WRAPPED_AT_ONCE, len(line.body), _WRAPPED_AT_ONCE))
    for number, row in enumerate(row for piece in pieces for row in piece.wrap(console, room)):
        yield _with_lead(line.hang if number and line.hang else line.lead, row)


def _with_lead(lead: Text, body: Text) -> Text:
    return Text.assemble(lead, body) if lead else body
