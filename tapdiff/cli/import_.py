"""`tapdiff import`"""

from pathlib import Path
from typing import Annotated

import typer

from tapdiff.cli.shared_options import Redact, RedactConfig


def command(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Files or folders. - is standard input.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="CAPTURE", help="The new capture's folder.")],
    redact: Redact = None,
    config: RedactConfig = None,
) -> None:
    """Make a capture from HAR, mitmproxy flows, VCR cassettes, claude-tap exports or a pasted response.

    Formats are recognised by content. Examples:

    \b
      tapdiff import session.har -o captures/before
      tapdiff import tests/cassettes -o captures/suite
      curl -siN "$URL" -d @request.json | tapdiff import - -o captures/one
    """
    from tapdiff.analysis.findings.formatting import counted
    from tapdiff.analysis.report.escaping import one_line
    from tapdiff.cli.output import remark, writing_capture
    from tapdiff.config import load_patterns
    from tapdiff.tap.importers import import_files

    patterns = load_patterns(config, redact)
    with writing_capture(output, "Reading") as on_progress:
        imported = import_files(files, output, patterns=patterns, on_progress=on_progress)
    for notice in imported.notices:
        remark(f"left out: {notice.message}")

    summary = f"Imported {counted(imported.exchanges, 'request')} from {counted(imported.files, 'file')} into {output}."
    if unreadable := sum(notice.count for notice in imported.notices if notice.kind.startswith("unreadable")):
        summary += f" Unreadable files or entries: {unreadable:,}."
    if imported.skipped_files:
        summary += f" Skipped {counted(imported.skipped_files, 'file')} with no traffic."
    typer.echo(one_line(summary))
