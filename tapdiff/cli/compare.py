"""`tapdiff compare`"""

from typing import TYPE_CHECKING, Annotated

import typer

from tapdiff.cli.reporting import reporting
from tapdiff.cli.shared_options import InMemory, Scheduler

if TYPE_CHECKING:
    from tapdiff.analysis.findings.options import Options
    from tapdiff.analysis.findings.result import Result

Baseline = Annotated[
    str | None,
    typer.Option(metavar="CAPTURE", help="A second run of BEFORE. What varies between those two runs is ignored."),
]
PairBy = Annotated[
    str | None,
    typer.Option(metavar="KEY", help="Pair the calls that have the same value in this request header or metadata key."),
]
IgnoreField = Annotated[
    list[str] | None, typer.Option(metavar="FIELD", help="Allow any change in this field, such as model. Repeatable.")
]
Judge = Annotated[
    str | None,
    typer.Option(
        "--judge",
        metavar="COMMAND",
        help="Run this command on each pair of answers that differ, and report its verdicts.",
    ),
]


def with_judge(options: "Options", command: str | None) -> "Options":
    if command is None:
        return options
    from msgspec.structs import replace

    from tapdiff.analysis.compare.answers.judge import command_words

    return replace(options, judge=command_words(command))


def compared(
    options: "Options",
    before: Annotated[str, typer.Argument(help="A capture, or a file or folder that `import` reads.")],
    after: Annotated[str | None, typer.Argument(help="The run after the change. It is optional with --canary.")] = None,
    baseline: Baseline = None,
    canary: Annotated[
        bool,
        typer.Option(
            "--canary",
            help="For live traffic: compare overall error rates, tokens and times, not call by call. With one "
            "capture, compare its two protocols.",
        ),
    ] = False,
    pair_by: PairBy = None,
    ignore_field: IgnoreField = None,
    judge_command: Judge = None,
    scheduler: Scheduler = None,
    in_memory: InMemory = False,
) -> "Result":
    """Report what changed between two runs of an app.

    \b
    Examples:
      tapdiff compare captures/before captures/after --html report.html
      tapdiff compare captures/before captures/after --baseline captures/before-again
      tapdiff compare captures/live --canary
    """
    from msgspec.structs import replace

    from tapdiff.analysis.compare import compare_captures
    from tapdiff.cli.output import read_inputs

    ignored = (*options.ignore_fields, *(ignore_field or ()))
    options = with_judge(replace(options, pair_by=pair_by or options.pair_by, ignore_fields=ignored), judge_command)
    names = [name for name in (before, after, baseline) if name is not None]
    with read_inputs(names, options, scheduler, in_memory=in_memory) as (first, *others):
        second, again = (None if name is None else others.pop(0) for name in (after, baseline))
        result = compare_captures(first, second, options, baseline=again, as_canary=canary)
    given = [("baseline", baseline), ("pair-by", pair_by), *(("ignore-field", name) for name in ignore_field or ())]
    result.accept_options = tuple(f"--{option}={value}" for option, value in given if value)
    return result


command = reporting(compared)
