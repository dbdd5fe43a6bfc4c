"""`tapdiff accept`"""

import sys
from typing import Annotated

import typer

from tapdiff.cli.compare import Baseline, IgnoreField, Judge, PairBy, compared
from tapdiff.cli.shared_options import Config
from tapdiff.tap.errors import TapdiffError


def command(
    before: Annotated[str, typer.Argument(help="The run before the change: a snapshot, a capture or a file.")],
    after: Annotated[str, typer.Argument(help="The run after the change.")],
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FINDING_ID...", help="The ids that `compare` printed. With none, you are asked about each."
        ),
    ] = None,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Why the change is intended. Reviewers read it in the file.")
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove the entries that match nothing in these two runs.")
    ] = False,
    baseline: Baseline = None,
    pair_by: PairBy = None,
    ignore_field: IgnoreField = None,
    judge_command: Judge = None,
    config: Config = None,
) -> None:
    """Accept an intended difference, so that it no longer fails `compare`.

    The difference goes into tapdiff-accepted.toml, which you commit with the change. Any other change to the same field
    still fails. Give --baseline, --judge and the other options as you gave them to `compare`.

    \b
    Examples:
      tapdiff accept captures/before captures/after
      tapdiff accept captures/before captures/after 3f9a1c07be --reason "The shop is in Leeds"
      tapdiff accept captures/before captures/after --prune
    """
    from tapdiff.accept.choosing import Editor
    from tapdiff.analysis.report.messages import REASON_PLACEHOLDER
    from tapdiff.config import load_options

    reason = reason and reason.strip()
    if reason == REASON_PLACEHOLDER and sys.stdin.isatty():  # the printed command was pasted as it is, so ask
        reason = None
    if not (ids or prune or sys.stdin.isatty()):
        raise TapdiffError("give the ids of the findings to accept: `tapdiff compare` prints the whole command")
    if ids and not (reason or sys.stdin.isatty()):
        raise TapdiffError("say why the difference is meant, with --reason TEXT")
    result = compared(
        load_options(config),
        before,
        after,
        baseline=baseline,
        in_memory=True,  # a sample would not hold each difference
        pair_by=pair_by,
        ignore_field=ignore_field,
        judge_command=judge_command,
    )
    editor = Editor(result)
    chosen, unused = editor.named(ids or ()), editor.unused() if prune else []  # either may refuse, before any edit
    if ids:
        editor.accept(chosen, reason)
    if prune:
        editor.remove(unused)
    if not (ids or prune):
        editor.ask_about_each(reason)
