"""`--verbose`: the debug records of tapdiff's loggers, as plain lines on standard error."""

import logging
import sys
from typing import Annotated

import typer

from tapdiff.analysis.report.escaping import one_line


class _EscapedLines(logging.Handler):
    """A record may name a captured field, which a terminal must not obey."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"debug: {one_line(record.getMessage())}", file=sys.stderr)


def _log_decisions(context: typer.Context, wanted: bool) -> bool:
    if wanted:
        logger, handler = logging.getLogger("tapdiff"), _EscapedLines()
        logger.setLevel(logging.DEBUG)
        logger.addHandler(handler)
        context.call_on_close(lambda: logger.removeHandler(handler))
        context.call_on_close(lambda: logger.setLevel(logging.NOTSET))
    return wanted


# A command only declares a parameter of this type. The option takes effect when it is parsed.
Verbose = Annotated[
    bool,
    typer.Option(
        "--verbose",
        "-v",
        callback=_log_decisions,
        help="Explain on standard error how calls were matched, and why findings were suppressed.",
    ),
]
