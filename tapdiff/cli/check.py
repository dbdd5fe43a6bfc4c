"""`tapdiff check`"""

from typing import TYPE_CHECKING, Annotated

import typer

from tapdiff.cli.reporting import reporting
from tapdiff.cli.shared_options import InMemory, Scheduler

if TYPE_CHECKING:
    from tapdiff.analysis.findings.options import Options
    from tapdiff.analysis.findings.result import Result


@reporting
def command(
    options: "Options",
    capture: Annotated[
        list[str], typer.Argument(help="A capture, or files that `import` reads. `-` is standard input.")
    ],
    scheduler: Scheduler = None,
    in_memory: InMemory = False,
) -> "Result":
    """Find the faults in one capture.

    \b
    Examples:
      tapdiff check captures/after
      tapdiff check session.har --html report.html
      curl -isN ... | tapdiff check -
    """
    from tapdiff.analysis.check import check
    from tapdiff.cli.output import read_inputs

    with read_inputs([capture], options, scheduler, in_memory=in_memory) as (opened,):
        return check(opened, options)
