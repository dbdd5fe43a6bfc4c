"""`tapdiff export`"""

from pathlib import Path
from typing import Annotated

import typer


def command(
    capture: Annotated[str, typer.Argument(metavar="CAPTURE", help="A capture, or a file that `import` reads.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.har", help="The file to write. - is standard output.")
    ],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a capture as HAR, for a browser, mitmproxy or a bug report.

    The file has no credentials, but it does have all prompts and answers. Examples:

    \b
      tapdiff export captures/after -o after.har
      tapdiff export session.flow -o - | gzip > session.har.gz
    """
    import sys
    import tempfile

    from tapdiff.analysis.findings.formatting import counted
    from tapdiff.analysis.report.escaping import one_line
    from tapdiff.cli.output import progress_bar, remark
    from tapdiff.config import load_patterns
    from tapdiff.tap.errors import TapdiffError
    from tapdiff.tap.har.export import export_har
    from tapdiff.tap.importers import import_files
    from tapdiff.tap.store.capture import require_capture
    from tapdiff.tap.store.folder import is_capture, replacing

    to_stdout = str(output) == "-"
    if not to_stdout and output.exists() and not (force and output.is_file()):
        remedy = "choose another name, or pass --force" if output.is_file() else "choose another name"
        raise TapdiffError(f"{output} already exists: {remedy}")
    if not output.parent.is_dir():
        raise TapdiffError(f"cannot write {output}: {output.parent} is not a folder")
    with tempfile.TemporaryDirectory(prefix="tapdiff-") as folder, progress_bar("Exporting") as on_progress:
        path = Path(capture)
        if not is_capture(path):
            path = Path(folder)
            for notice in import_files([capture], path, patterns=load_patterns()).notices:
                remark(f"left out: {notice.message}")
        require_capture(path)
        if to_stdout:
            export_har(path, sys.stdout.buffer)
            return
        with replacing(output) as file:
            count = export_har(path, file, output.parent, on_progress)
    typer.echo(one_line(f"Exported {counted(count, 'request')} to {output}."))
