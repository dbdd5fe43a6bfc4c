"""The `tapdiff` command."""

import importlib
import pkgutil
import sys

import typer

from analysis.report.inert import one_line
from tap.errors import TapdiffError
from tapdiff import commands

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def tapdiff() -> None:
    """Record Chat Completions and Responses traffic, and find the fault that came with a 200."""


for _module in pkgutil.iter_modules(commands.__path__):
    app.command(_module.name.rstrip("_"))(importlib.import_module(f"tapdiff.commands.{_module.name}").command)


def main() -> None:
    try:
        app()
    except TapdiffError as error:
        _refuse(str(error))
    except OSError as error:
        _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _refuse(message: str) -> None:
    print(f"tapdiff: {one_line(message)}", file=sys.stderr)
    sys.exit(2)
