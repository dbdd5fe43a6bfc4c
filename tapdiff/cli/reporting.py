"""The options and the ending that `check`, `compare`, `gateway` and `probe` share."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tapdiff.analysis.report.escaping import one_line
from tapdiff.cli.output import write_data
from tapdiff.cli.shared_options import with_shared_options
from tapdiff.cli.verbose import Verbose
from tapdiff.tap.errors import TapdiffError

if TYPE_CHECKING:
    from tapdiff.analysis.findings.options import Options
    from tapdiff.analysis.findings.result import Result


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
    html: Annotated[str | None, _report("--html", "a page that works offline")] = None
    json: Annotated[str | None, _report("--json", "the whole result, for programs")] = None
    junit: Annotated[str | None, _report("--junit", "JUnit XML, for CI")] = None
    markdown: Annotated[str | None, _report("--markdown", "a pull request comment")] = None
    content: Annotated[
        bool | None,
        typer.Option(
            "--content/--no-content",
            help="Put prompts and answers in every report, or in none. By default only Markdown and JUnit lack them.",
            rich_help_panel="Reports",
            show_default=False,
        ),
    ] = None
    open_page: Annotated[
        bool, typer.Option("--open", help="Open the page in a browser.", rich_help_panel="Reports")
    ] = False
    fail_on: Annotated[FailOn | None, _verdict(help="The least severity that gives status 1. Default: error.")] = None
    ignore: Annotated[
        list[str] | None,
        _verdict(
            metavar="RULE", help="Ignore this rule. Its findings are counted, and do not fail the run. Repeatable."
        ),
    ] = None
    config: Annotated[
        Path | None, _verdict(metavar="FILE", help="Default: the nearest tapdiff.toml or pyproject.toml.")
    ] = None
    verbose: Verbose = False

    def options(self) -> "Options":
        from msgspec.structs import replace

        from tapdiff.config import load_options

        options = load_options(self.config, self.ignore or ())
        return replace(options, fail_on=self.fail_on.value) if self.fail_on else options

    def targets(self) -> dict[str, str]:
        """Checked before the work begins, which for `probe` costs money."""
        from tapdiff.cli.report_files import require_destination

        named = {"html": self.html, "json": self.json, "junit": self.junit, "markdown": self.markdown}
        targets = {kind: target for kind, target in named.items() if target is not None}
        for target in targets.values():
            if target != "-":
                require_destination(target)
        if self.open_page and self.html == "-":
            raise TapdiffError("--open needs the page in a file, not on standard output")
        if len({target if target == "-" else Path(target).resolve() for target in targets.values()}) < len(targets):
            raise TapdiffError("two reports cannot go to the same place")
        return targets


def reporting(analyse: Callable[..., "Result"]) -> Callable[..., None]:
    """Makes a command of a function that takes `options` and its own parameters, and returns a result."""

    def run(reports: Reports, arguments: dict[str, Any]) -> None:
        targets = reports.targets()
        result = analyse(options=reports.options(), **arguments)
        _deliver(result, reports, targets)
        raise typer.Exit(0 if result.passed else 1)

    return with_shared_options(analyse, "options", Reports, run)


def _deliver(result: "Result", reports: Reports, targets: dict[str, str]) -> None:
    from tapdiff.analysis.report.formats import render
    from tapdiff.analysis.report.terminal import print_result
    from tapdiff.cli.output import console
    from tapdiff.cli.report_files import open_in_browser, require_destination, save, temporary_page

    if reports.open_page and "html" not in targets:
        targets["html"] = str(temporary_page())
    read = [side.capture for side in result.sides]
    files = {kind: require_destination(target, read) for kind, target in targets.items() if target != "-"}
    for kind, path in files.items():  # first, so that a closed pipe loses none
        save(path, render(kind, result, content=reports.content))
    screen = console(stderr=len(files) < len(targets))
    print_result(result, screen, content=reports.content is not False)
    for path in files.values():
        screen.print(f"Wrote {one_line(str(path))}", markup=False, soft_wrap=True)
    for kind in targets.keys() - files.keys():
        write_data(render(kind, result, content=reports.content).encode())
    if reports.open_page:
        open_in_browser(files["html"])
