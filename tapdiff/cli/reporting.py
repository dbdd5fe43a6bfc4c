"""The options and the ending that `check`, `compare`, `gateway` and `probe` share."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tapdiff.analysis.report.escaping import one_line
from tapdiff.cli.output import write_data
from tapdiff.cli.shared_options import Config, with_shared_options
from tapdiff.cli.verbose import Verbose
from tapdiff.tap.errors import TapdiffError

if TYPE_CHECKING:
    from rich.console import Console

    from tapdiff.analysis.findings.options import Options
    from tapdiff.analysis.findings.result import Result

_PIECES_PER_WRITE = 1000


class FailOn(StrEnum):
    error = "error"
    warning = "warning"
    note = "note"
    never = "never"


def _report(flag: str, purpose: str) -> Any:
    return typer.Option(
        flag, metavar="FILE", help=f"Write {purpose}. `-` is standard output.", rich_help_panel="Reports"
    )


def _verdict(*flags: str, **details: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="Verdict", **details)


@dataclass
class Reports:
    html: Annotated[str | None, _report("--html", "an HTML report that works offline")] = None
    json: Annotated[str | None, _report("--json", "the whole result as JSON")] = None
    junit: Annotated[str | None, _report("--junit", "JUnit XML, with a case for each test")] = None
    markdown: Annotated[str | None, _report("--markdown", "Markdown for a pull request comment")] = None
    content: Annotated[
        bool | None,
        typer.Option(
            "--content/--no-content",
            help="Include prompts and answers in every report, or in none. By default, the terminal, HTML and JSON "
            "have them, and Markdown and JUnit do not.",
            rich_help_panel="Reports",
            show_default=False,
        ),
    ] = None
    details: Annotated[
        bool,
        typer.Option(
            "--details",
            help="Also show which scenarios were tested, table rows that did not change, and the evidence for notes.",
            rich_help_panel="Reports",
        ),
    ] = False
    open_page: Annotated[
        bool, typer.Option("--open", help="Open the HTML report in a browser.", rich_help_panel="Reports")
    ] = False
    fail_on: Annotated[
        FailOn | None,
        _verdict(help="Fail on findings of this severity or worse. Default: error, and warning for `test`."),
    ] = None
    ignore: Annotated[
        list[str] | None,
        _verdict(metavar="RULE", help="Do not fail on this rule. Its findings are only listed as ignored. Repeatable."),
    ] = None
    config: Config = None
    verbose: Verbose = False

    def options(self, fail_on: FailOn = FailOn.error) -> "Options":
        from msgspec import structs

        from tapdiff.config import load_options

        options = load_options(self.config, self.ignore or (), {"fail-on": fail_on.value})
        chosen = self.fail_on.value if self.fail_on else options.fail_on
        return structs.replace(options, fail_on=chosen, details=self.details or options.details)

    def targets(self) -> dict[str, str]:
        """Checked before the work begins, which for `probe` costs money."""
        from tapdiff.cli.report_files import require_destination

        named = {"html": self.html, "json": self.json, "junit": self.junit, "markdown": self.markdown}
        targets = {kind: target for kind, target in named.items() if target is not None}
        for target in targets.values():
            if target != "-":
                require_destination(target)
        if self.open_page and self.html == "-":
            raise TapdiffError("--open needs the HTML report in a file, not on standard output")
        if len({target if target == "-" else Path(target).resolve() for target in targets.values()}) < len(targets):
            raise TapdiffError("two reports cannot be written to the same file, or both to standard output")
        return targets


def reporting(analyse: Callable[..., "Result"]) -> Callable[..., None]:
    """Makes a command of a function that takes `options` and its own parameters, and returns a result."""

    def run(reports: Reports, arguments: dict[str, Any]) -> None:
        targets = reports.targets()
        result = analyse(options=reports.options(), **arguments)
        deliver(result, reports, targets)
        raise typer.Exit(0 if result.passed else 1)

    return with_shared_options(analyse, "options", Reports, run)


def deliver(result: "Result", reports: Reports, targets: dict[str, str]) -> None:
    from tapdiff.analysis.report.formats import pieces
    from tapdiff.cli.output import console
    from tapdiff.cli.report_files import open_in_browser, require_destination, save, temporary_page

    if reports.config:
        result = replace(result, accept_options=(*result.accept_options, f"--config={reports.config}"))
    if reports.open_page and "html" not in targets:
        targets["html"] = str(temporary_page())
    read = [side.capture for side in result.sides]
    files = {kind: require_destination(target, read) for kind, target in targets.items() if target != "-"}
    for kind, path in files.items():  # first, so that a closed pipe loses none
        save(path, pieces(kind, result, content=reports.content))
    screen = console(stderr=len(files) < len(targets))
    _print(result, screen, reports.content)
    for path in files.values():
        screen.print(f"Wrote {one_line(str(path))}", markup=False, soft_wrap=True)
    for kind in targets.keys() - files.keys():
        _write_out(pieces(kind, result, content=reports.content))
    if reports.open_page:
        open_in_browser(files["html"])


def _print(result: "Result", screen: "Console", content: bool | None) -> None:
    from tapdiff.analysis.report.annotations import annotations, commands_off_and_on
    from tapdiff.analysis.report.terminal import print_result

    if os.environ.get("GITHUB_ACTIONS") != "true":
        print_result(result, screen, content=content is not False)
        return
    off, on = commands_off_and_on()
    folder = Path(os.path.relpath(Path.cwd(), Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve())).as_posix()
    print(*annotations(result, folder, content=bool(content)), off, sep="\n", file=screen.file)
    try:
        print_result(result, screen, content=content is not False)
    finally:
        print(on, file=screen.file)


def _write_out(pieces: Iterable[str]) -> None:
    # On a terminal each write ends a line.
    for batch in [pieces] if sys.stdout.isatty() else batched(pieces, _PIECES_PER_WRITE):
        write_data("".join(batch).encode())
