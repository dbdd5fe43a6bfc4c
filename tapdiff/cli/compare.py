"""`tapdiff compare`"""

from typing import TYPE_CHECKING, Annotated

import typer

from tapdiff.cli.reporting import reporting

if TYPE_CHECKING:
    from tapdiff.analysis.findings.options import Options
    from tapdiff.analysis.findings.result import Result


@reporting
def command(
    options: "Options",
    before: Annotated[str, typer.Argument(help="A capture, or a file or folder that `import` reads.")],
    after: Annotated[
        str | None, typer.Argument(help="The same for the changed app. Only --canary does without.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="CAPTURE", help="A second run of BEFORE. What varies between the two is noise."),
    ] = None,
    canary: Annotated[
        bool,
        typer.Option("--canary", help="Compare populations, not pairs. One capture is split into Chat and Responses."),
    ] = False,
    pair_by: Annotated[
        str | None, typer.Option(metavar="KEY", help="A request header or metadata key whose equal values pair.")
    ] = None,
    ignore_field: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD", help="A field that is meant to differ, such as model. Repeatable."),
    ] = None,
    judge_command: Annotated[
        str | None,
        typer.Option(
            "--judge",
            metavar="COMMAND",
            help="Run this command on each pair of answers that differ, and report its verdicts.",
        ),
    ] = None,
) -> "Result":
    """Say whether a migration changed anything.

    \b
    Examples:
      tapdiff compare captures/before captures/after --html report.html
      tapdiff compare captures/before captures/after --baseline captures/before-again
      tapdiff compare captures/live --canary
    """
    from msgspec.structs import replace

    from tapdiff.analysis.compare import compare_captures
    from tapdiff.cli.output import read_source

    ignored = (*options.ignore_fields, *(ignore_field or ()))
    options = replace(options, pair_by=pair_by or options.pair_by, ignore_fields=ignored)
    if judge_command is not None:
        from tapdiff.analysis.compare.answers.judge import command_words

        options = replace(options, judge=command_words(judge_command))
    first = read_source(before, options)
    second, again = (None if name is None else read_source(name, options) for name in (after, baseline))
    return compare_captures(first, second, options, baseline=again, as_canary=canary)
