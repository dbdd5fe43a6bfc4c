"""The result for a person at a terminal."""

from collections.abc import Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from tapdiff.analysis.findings.finding import Finding, Severity
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.result import Cell, Result, Table, Tone
from tapdiff.analysis.metrics.measures import Measure
from tapdiff.analysis.report.brevity import shown_measures, shown_tables
from tapdiff.analysis.report.escaping import one_line
from tapdiff.analysis.report.messages import (
    accept_command,
    call_sites_label,
    ignored_label,
    is_prominent,
    reference_label,
    severity_label,
    tests_label,
)
from tapdiff.analysis.report.sharing import for_report

SEVERITY_STYLES: dict[Severity, str] = {"error": "bold red", "warning": "bold yellow", "note": "cyan"}
TONE_STYLES: dict[Tone, str] = {"plain": "", "good": "green", "warning": "yellow", "bad": "bold red", "muted": "dim"}
_COLUMN_GAP = 3


def print_result(result: Result, console: Console, *, content: bool = True) -> None:
    """What needs action comes first. The verdict comes last, where a terminal and a CI log leave the reader."""
    result = for_report(result, content=content)
    for finding in sorted(result.findings, key=lambda finding: not is_prominent(finding, result)):
        print_finding(finding, result, console, content=content)
    for finding in result.accepted:
        summary = f"{finding.title} ({counted(finding.call_count, 'call')}). Reason: {finding.accepted}"
        _print_lines(console, Text.assemble(("accepted", "green"), "  ", _plain(summary)))
    if result.accepted:
        console.print()
    for table in shown_tables(result):
        is_brief = table.brief and not result.options.details
        _print_block(console, _plain(f"{table.title}: {table.brief}") if is_brief else _table(table, console.width))
    if measures := shown_measures(result):
        _print_block(console, _measures(measures, result))
    for sentence in result.not_checked:
        _print_lines(console, _plain(f"Not checked: {sentence[:1].lower()}{sentence[1:]}", "dim"))
    if result.ignored:
        counts = (f"{finding.rule} {ignored_label(finding)}" for finding in result.ignored)
        _print_lines(console, _plain(f"Ignored: {listed(counts, most=20)}.", "dim"))
    if command := accept_command(filter(result.fails, result.findings), result, content=content):
        console.print("If these changes are meant, accept them:")
        console.print(Text(f"  {command}\n", "bold"), soft_wrap=True)  # one line, to be copied
    verdict = ("PASS", "bold green") if result.passed else ("FAIL", "bold red")
    _print_lines(console, Text.assemble(verdict, "  ", _plain(f"{result.tally.capitalize()}. {result.scope}")))


def print_finding(finding: Finding, result: Result, console: Console, *, content: bool = True) -> None:
    """Print a finding that asks for action in full, and any other in brief."""
    is_settled = finding.status in ("existing", "fixed")
    body: list[RenderableType] = [_plain(finding.message)]
    if not is_settled and (is_prominent(finding, result) or result.options.details):
        evidence = Grid.grid(padding=(0, 2))
        evidence.add_column(style="dim", no_wrap=True)
        evidence.add_column(overflow="fold")
        evidence.add_column(overflow="fold")
        for shown in finding.evidence:
            evidence.add_row(*map(_plain, (result.name_of(shown.call), shown.where, shown.shown)))
        body += [evidence] if finding.evidence else []
        body += map(_plain, filter(None, [tests_label(finding, content=content), call_sites_label(finding)]))
        body.append(Text.assemble((f"Fix ({finding.party}): ", "green"), _plain(finding.hint)))
    body.append(_plain(reference_label(finding, result), "dim"))
    label = severity_label(finding), "dim" if is_settled else SEVERITY_STYLES[finding.severity]
    head = Text.assemble(label, "  ", (finding.title, "bold"))
    _print_block(console, Group(head, Padding(Group(*body), (0, 0, 0, 2), expand=False)))


def _print_block(console: Console, block: RenderableType) -> None:
    _print_lines(console, block)
    console.print()


def _print_lines(console: Console, block: RenderableType) -> None:
    """Less the spaces that Rich pads lines with, which wrap again in a narrower log viewer."""
    for segments in console.render_lines(block, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def _plain(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)


def _grid(*columns: str) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="bold")
    for column in columns:
        grid.add_column(_plain(column), overflow="fold")
    return grid


def _table(table: Table, width: int) -> RenderableType:
    """Return the table without its empty columns. If it is too wide, each row lists its cells beside its name."""
    filled = [at for at in range(len(table.columns)) if not table.rows or any(row[at].text for row in table.rows)]
    headings = [_plain(table.columns[at]) for at in filled]
    rows = [[_plain(row[at].text, TONE_STYLES[row[at].tone]) for at in filled] for row in table.rows]
    grid = _grid(*map(str, headings))
    if not (widths := _column_widths([headings, *rows], width)) and rows:
        rows = [[_plain(row[0].text, "bold"), _listed_cells(table, row)] for row in table.rows]
        if not (widths := _column_widths(rows, width)):
            rows = [[Text("   ").join(row)] for row in rows]
        grid = _grid(*[""] * len(rows[0]))
        grid.show_header = False
    for column, column_width in zip(grid.columns, widths or (), strict=False):
        column.width = column_width
    for row in rows:
        grid.add_row(*row)
    return Group(_plain(table.title, "bold"), grid, *([_plain(table.note, "dim")] if table.note else []))


def _column_widths(rows: Sequence[Sequence[Text]], room: int) -> list[int] | None:
    """Return each column's width, or None if their longest words do not fit.

    Rich would narrow the widest columns first, and so break a number while a heading still has room to wrap.
    """
    columns = [[text.plain for text in texts] for texts in zip(*rows, strict=True)]
    widths = [max(map(cell_len, " ".join(texts).split()), default=1) for texts in columns]
    spare = room + _COLUMN_GAP - sum(width + _COLUMN_GAP for width in widths)
    if spare < 0:
        return None
    for first_row in (1, 0):  # a heading that wraps costs one line, and cells that wrap cost many
        unwrapped = [max((cell_len(one_line(text)) for text in texts[first_row:]), default=0) for texts in columns]
        while spare and (narrow := [at for at, width in enumerate(widths) if width < unwrapped[at]]):
            widths[min(narrow, key=widths.__getitem__)] += 1
            spare -= 1
    return widths


def _listed_cells(table: Table, row: Sequence[Cell]) -> Text:
    """A remark in the last column needs no heading."""
    headings = [f"{name}: " for name in table.columns[1:-1]] + [f"{table.columns[-1]}: " * (row[-1].tone != "muted")]
    cells = zip(headings, row[1:], strict=False)
    return Text(" · ").join(_plain(name + cell.text, TONE_STYLES[cell.tone]) for name, cell in cells if cell.text)


def _measures(measures: Sequence[Measure], result: Result) -> RenderableType:
    sides = range(len(measures[0].values))
    if len(sides) == 1:
        return _plain(" · ".join(f"{m.title} {m.text(0)}{m.note and f' ({m.note})'}" for m in measures), "dim")
    grid = _grid("", *(side.label for side in result.sides), "change", *[""] * any(m.note for m in measures))
    for column in grid.columns[1 : len(sides) + 2]:
        column.justify = "right"
    for measure in measures:
        cells = (measure.title, *map(measure.text, sides), measure.change)
        grid.add_row(*map(_plain, cells), *([_plain(measure.note, "dim")] if measure.note else []))
    return grid
