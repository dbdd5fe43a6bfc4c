"""The commands as one program, and the status that it ends with."""

import io
import os
import sys
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

from tapdiff.accept.command import command as accept
from tapdiff.analysis.report.escaping import one_line, printable
from tapdiff.cli import check, compare, export, gateway, import_, merge, scrub
from tapdiff.cli.help_page import QuickHelpGroup, SectionedCommand
from tapdiff.cli.interruption import Interruption
from tapdiff.explain.command import command as explain
from tapdiff.probe.command import command as probe
from tapdiff.record.command import command as record
from tapdiff.replay.command import command as replay
from tapdiff.serve.command import command as serve
from tapdiff.serve.gate import command as test
from tapdiff.show.command import command as show
from tapdiff.snapshot.command import command as snapshot
from tapdiff.sql.command import command as sql
from tapdiff.tap.errors import TapdiffError
from tapdiff.view.command import command as view

# Status 1 means findings and nothing else, though Python, Typer and Rich all use it for their own errors.
COULD_NOT_RUN = 2
PIPE_CLOSED = 141  # as a shell reports SIGPIPE

# Arrow's own allocator clears far more memory than it uses, and the NumPy that it imports starts a thread on each core.
_LEAN_ARROW = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}
_BUILDING_TABLES = ("import", "merge", "scrub")  # these start no program that would inherit those variables

app = typer.Typer(
    cls=QuickHelpGroup,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tapdiff {version('tapdiff')}")
        raise typer.Exit


@app.callback()
def tapdiff(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Record an app's calls to a model API, and find what went wrong, even when the HTTP status was 200.

    \b
    Examples:
      tapdiff record captures/before -- python app.py
      tapdiff check captures/before
      tapdiff compare captures/before captures/after --open

    A recording is a folder, called a capture. The exit status is 0 for a pass, 1 if a finding fails the run, and 2 if
    tapdiff could not run.
    """
    if context.invoked_subcommand in _BUILDING_TABLES:
        os.environ.update({**_LEAN_ARROW, **os.environ})


_COMMANDS: dict[str, Callable[..., None]] = {
    "record": record,
    "import": import_.command,
    "check": check.command,
    "compare": compare.command,
    "accept": accept,
    "gateway": gateway.command,
    "probe": probe,
    "replay": replay,
    "snapshot": snapshot,
    "test": test,
    "serve": serve,
    "view": view,
    "show": show,
    "sql": sql,
    "explain": explain,
    "export": export.command,
    "merge": merge.command,
    "scrub": scrub.command,
}
for _name, _command in _COMMANDS.items():
    _summary = (_command.__doc__ or "").partition("\n\n")[0]  # or the list of commands would cut it short
    app.command(_name, cls=SectionedCommand, short_help=_summary)(_command)


def run(interruption: Interruption) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # as Python does for standard error, where the locale lacks a letter
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            with interruption:
                app()
        finally:
            print(end="", flush=True)  # a write that fails must do so here, not while Python exits
    except SystemExit as ending:
        if isinstance(ending.__context__, BrokenPipeError):
            _exit(PIPE_CLOSED)
        if isinstance(abort := ending.__context__, typer.Abort):
            if abort.__cause__:  # what Typer makes of an EOFError, unless it came at a prompt
                _report_crash()
            _exit(COULD_NOT_RUN)
        raise
    except BrokenPipeError:
        _exit(PIPE_CLOSED)
    except KeyboardInterrupt:
        _exit(interruption.status)
    except TapdiffError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except BaseException:  # a panic in a compiled library is no Exception
        _report_crash()


def _report_crash() -> NoReturn:
    import traceback

    _exit_with_error("this is a bug in tapdiff, not a finding about your traffic", printable(traceback.format_exc()))


def _exit_with_error(message: str, preface: str = "") -> NoReturn:
    try:
        print(f"{preface}tapdiff: {one_line(message)}", file=sys.stderr, flush=True)
    finally:
        _exit(COULD_NOT_RUN)


def _exit(status: int) -> NoReturn:
    """Drops output that could not be written, or Python would try again on its way out and change the status."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(nowhere, descriptor)
    sys.exit(status)
