"""`tapdiff scrub`"""

from pathlib import Path
from typing import Annotated

import typer

from tapdiff.cli.shared_options import Redact, RedactConfig


def command(
    capture: Annotated[Path, typer.Argument(metavar="CAPTURE", help="The capture to read. It is left as it is.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="NEW", help="The new capture's folder.")],
    redact: Redact = None,
    config: RedactConfig = None,
) -> None:
    """Copy a capture, and replace the secrets that it still holds.

    Use it for a pattern that you added after recording, or on a capture from an earlier release. Example:

    \b
      tapdiff scrub captures/before --redact 'ACME-\\d{8}' -o captures/shared
    """
    from tapdiff.analysis.findings.formatting import counted
    from tapdiff.analysis.report.escaping import one_line
    from tapdiff.cli.output import writing_capture
    from tapdiff.config import load_patterns
    from tapdiff.tap.errors import TapdiffError
    from tapdiff.tap.redact.scrub import scrub_capture
    from tapdiff.tap.store.capture import require_capture
    from tapdiff.tap.store.folder import is_capture

    if capture.exists() and not is_capture(capture):
        raise TapdiffError(f"{capture} is not a capture: `tapdiff import` redacts files as it reads them")
    require_capture(capture)
    patterns = load_patterns(config, redact)
    with writing_capture(output, "Scrubbing") as on_progress:
        scrubbed = scrub_capture(capture, output, patterns, on_progress)
    summary = f"Copied {counted(scrubbed.exchanges, 'request')} into {output}"
    if scrubbed.changed:
        summary += f", and replaced secrets in {scrubbed.changed:,}. {capture} still holds them."
    else:
        summary += ", and found nothing more to replace."
    typer.echo(one_line(summary))
