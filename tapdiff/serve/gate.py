"""`tapdiff test`: `serve`, `record` and `compare` in one command, or `snapshot` in place of `compare`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tapdiff.cli.compare import Judge, with_judge
from tapdiff.cli.reporting import FailOn, Reports, deliver
from tapdiff.cli.shared_options import with_shared_options
from tapdiff.cli.target import Access, with_access
from tapdiff.serve.command import upstream_client, with_patterns
from tapdiff.snapshot.command import Prune
from tapdiff.tap.errors import TapdiffError

if TYPE_CHECKING:
    from tapdiff.analysis.findings.options import Options
    from tapdiff.analysis.findings.result import Result
    from tapdiff.serve.run import ServePlan
    from tapdiff.tap.client import Client
    from tapdiff.tap.store.capture import StoredCapture

LAST_RUN = Path(".tapdiff/last-run")  # kept, so that `accept`, `show` and `view` can read it
_FAILED = 1


def _with_reports(function: Callable[..., None]) -> Callable[..., None]:
    def run(reports: Reports, arguments: dict[str, Any]) -> None:
        function(reports=reports, **arguments)

    return with_shared_options(function, "reports", Reports, run)


@with_access
@_with_reports
def command(
    reports: Reports,
    access: Access,
    baseline: Annotated[str, typer.Argument(metavar="SNAPSHOT", help="The baseline: a snapshot, or any capture.")],
    app: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The tests to run, such as pytest.")],
    update: Annotated[
        bool,
        typer.Option("--update", help="If the tests pass, save this run in the snapshot instead of comparing with it."),
    ] = False,
    upstream: Annotated[
        str | None,
        typer.Option(metavar="BASE_URL", help="Send new and changed requests to this API, with the real key."),
    ] = None,
    judge_command: Judge = None,
    prune: Prune = False,
    partial: Annotated[
        bool,
        typer.Option(
            "--partial", help="Compare only the tests that made a call. Use it when you run only some of the tests."
        ),
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="CAPTURE", help=f"Keep the run in this new capture, not in {LAST_RUN}."),
    ] = None,
) -> None:
    """Run tests against a snapshot's answers, and report how their model calls differ from it.

    No model runs and no key is needed, unless --upstream is given. The exit status is the command's if it fails, and
    otherwise 1 for an error, a warning or a request with no recorded answer.

    \b
    Examples:
      tapdiff test snapshots -- pytest
      tapdiff test snapshots --junit report.xml -- pytest -n auto
      tapdiff test snapshots --update --upstream https://api.openai.com/v1 -- pytest
    """
    from tapdiff.record.plan import require_posix

    require_posix("test")
    targets = reports.targets()
    if update and (targets or partial):
        raise TapdiffError("--update does not compare, so it takes no report option and no --partial")
    if "-" in targets.values():
        raise TapdiffError("the command writes to standard output, so give each report a file")
    if prune and not update:
        raise TapdiffError("--prune needs --update")
    if judge_command is not None and (update or upstream is None):
        raise TapdiffError(
            "--judge compares new answers with the recorded ones, so it needs --upstream and no --update"
        )
    # A warning is for what may vary by chance, but an unchanged request gets the same answer here.
    options = with_judge(with_patterns(reports.options(FailOn.warning), access), judge_command)
    with upstream_client(upstream, access, options) as client:
        before = _open_baseline(baseline, options, update=update, can_be_new=update and client is not None)
        plan, status = _run(before, options, app, client, output)
    if update:
        status = _update(plan, Path(baseline), options, status, prune=prune)
    elif plan.player.calls:
        status = _compare(plan, options, reports, targets, status, partial=partial)
    raise typer.Exit(status)


def _open_baseline(name: str, options: "Options", *, update: bool, can_be_new: bool) -> "StoredCapture":
    from tapdiff.cli.output import read_source
    from tapdiff.snapshot.folder import require_snapshot_folder, snapshot_files
    from tapdiff.tap.store.capture import StoredCapture

    folder = Path(name)
    if update:
        require_snapshot_folder(folder)
    if not folder.exists() or (update and not snapshot_files(folder)):
        if can_be_new:
            return StoredCapture(folder, name, [], [])
        raise TapdiffError(f"there is no snapshot at {name}: record one with --update --upstream BASE_URL")
    return read_source(name, options)


def _run(
    before: "StoredCapture",
    options: "Options",
    app: Sequence[str],
    client: "Client | None",
    output: Path | None,
) -> tuple["ServePlan", int]:
    from tapdiff.serve.recording_index import Tolerance
    from tapdiff.serve.run import ServePlan, load_player, serve
    from tapdiff.tap.store.folder import is_capture, remove_capture

    tolerance = Tolerance.ANY if client is None else Tolerance.UP_TO_DATE
    player = load_player(before, options, tolerance=tolerance, forwards=client is not None)
    if output is None and is_capture(LAST_RUN):
        if before.path.resolve() == LAST_RUN.resolve():
            raise TapdiffError(f"this run would replace its own baseline, {LAST_RUN}: name another place with -o")
        remove_capture(LAST_RUN, [LAST_RUN])
    plan = ServePlan(player, before, app, client, output=output or LAST_RUN, is_test=True)
    return plan, serve(plan)


def _compare(
    plan: "ServePlan", options: "Options", reports: Reports, targets: dict[str, str], status: int, *, partial: bool
) -> int:
    """Give the verdict, also where the command failed: a finding may say why. Return the exit status."""
    from tapdiff.analysis.compare import compare_captures
    from tapdiff.cli.output import read_source
    from tapdiff.record.terminal import print_warning

    after = read_source(str(plan.output), options)
    before = _tests_that_ran(plan.capture, after, options) if partial else plan.capture
    result = compare_captures(before, after, options, baseline=None, as_canary=False)
    if plan.upstream is None:
        result = _without_a_model(result)
    deliver(result, reports, targets)
    if status:
        print_warning(f"FAIL  {plan.command[0]} or its recording ended with exit status {status}.")
    if plan.player.unmatched:
        print_warning("FAIL  Some requests have no recorded answer. Record them with --update --upstream BASE_URL.")
    elif not partial and not result.passed and _tests(before) - _tests(after):
        print_warning(
            "Some of the snapshot's tests made no call. If you ran only some tests, add --partial. "
            "If you deleted or renamed one, run all tests with --update --prune."
        )
    return status or (0 if result.passed and not plan.player.unmatched else _FAILED)


def _without_a_model(result: "Result") -> "Result":
    """Return a result that neither blames a server for settings that it never got, nor shows the playback's times."""
    from tapdiff.analysis.check.rules import settings_applied
    from tapdiff.analysis.findings.message import Message
    from tapdiff.analysis.findings.ruleset import REGISTERED

    findings = [
        replace(one, ignored_by=Message("the answer was recorded with the old settings"))
        if one.status == "new" and REGISTERED[one.rule].module == settings_applied.__name__
        else one
        for one in result.all_findings
    ]
    reason = Message(
        "The model's answers: they are the recorded ones. With --upstream, changed requests go to the model."
    )
    measures = [measure for measure in result.measures if measure.unit != "ms"]
    return replace(result, all_findings=findings, measures=measures, not_checked=[*result.not_checked, reason])


def _tests(capture: "StoredCapture") -> set[str]:
    return {call.test for call in capture.calls if call.test}


def _tests_that_ran(before: "StoredCapture", after: "StoredCapture", options: "Options") -> "StoredCapture":
    """Return the files of a snapshot that have a test of this run."""
    from tapdiff.sources import open_source

    ran = _tests(after)
    files = sorted({call.source for call in before.calls if call.source and call.test in ran})
    if not files or not all(Path(file).parent == Path(before.name) for file in files):
        raise TapdiffError(f"--partial needs a snapshot that has a test from this run, but {before.name} has none")
    return open_source(files, options, name=before.name)


def _update(plan: "ServePlan", folder: Path, options: "Options", status: int, *, prune: bool) -> int:
    """Write the run into the snapshot, unless it failed. Return the exit status."""
    from tapdiff.analysis.findings.formatting import counted
    from tapdiff.analysis.report.escaping import one_line
    from tapdiff.cli.output import read_source
    from tapdiff.record.terminal import print_warning
    from tapdiff.serve.originals import with_recorded_responses
    from tapdiff.snapshot.folder import make_files, update_folder

    if status or plan.player.unmatched:
        advice = " Add --upstream BASE_URL to record the missing answers." if plan.player.unmatched else ""
        print_warning(f"The snapshot was not updated, since the run failed.{advice}")
        return status or _FAILED
    run = read_source(str(plan.output), options)
    files = make_files(with_recorded_responses(run, plan.capture, plan.sources), options)
    for line in update_folder(folder, files, prune=prune).lines():
        typer.echo(one_line(line))
    if plan.upstream is None and (near := plan.player.served_calls["near"]):
        typer.echo(f"No model was asked, so {counted(near, 'changed request')} kept the previously recorded answer.")
    return 0
