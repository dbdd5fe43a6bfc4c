"""`tapdiff merge`"""

from pathlib import Path
from typing import Annotated

import typer


def command(
    captures: Annotated[list[Path], typer.Argument(metavar="CAPTURE...", help="The captures to join.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="NEW", help="The new capture's folder.")],
) -> None:
    """Join captures, such as those of several hosts, into a new one.

    A call that more than one of them holds is kept once. The captures are left as they are. Example:

    \b
      tapdiff merge captures/web-1 captures/web-2 -o captures/all
    """
    from tapdiff.analysis.findings.formatting import counted
    from tapdiff.analysis.report.escaping import one_line
    from tapdiff.cli.output import writing_capture
    from tapdiff.tap.errors import TapdiffError
    from tapdiff.tap.store.capture import require_capture
    from tapdiff.tap.store.folder import is_capture
    from tapdiff.tap.store.merge import merge_captures

    for capture in captures:
        if capture.exists() and not is_capture(capture):
            raise TapdiffError(f"{capture} is not a capture: to combine files into a capture, use `tapdiff import`")
        require_capture(capture)
    with writing_capture(output, "Copying") as on_progress:
        merged = merge_captures(captures, output, on_progress)
    repeats = f" Left out {counted(merged.repeated, 'duplicate')}." if merged.repeated else ""
    requests = counted(merged.exchanges, "request")
    typer.echo(one_line(f"Merged {requests} from {counted(len(captures), 'capture')} into {output}.{repeats}"))
