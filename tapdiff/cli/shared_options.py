"""Options that several commands take, declared once: alone, or as the fields of a class."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

Redact = Annotated[
    list[str] | None,
    typer.Option(
        metavar="REGEX", help="Also redact text that matches this pattern. Credentials are always redacted. Repeatable."
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="Run on the Dask cluster with this scheduler. Its workers must see the captures at the same paths.",
        rich_help_panel="Large captures",
    ),
]
InMemory = Annotated[
    bool,
    typer.Option(
        "--in-memory",
        help="Load all of a large capture at once, so that the HTML report can show any call.",
        rich_help_panel="Large captures",
    ),
]
RedactConfig = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Read the `redact` patterns from this file instead of tapdiff.toml.")
]
Config = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Read the settings from this file, not from the nearest tapdiff.toml or pyproject.toml.",
        rich_help_panel="Verdict",
    ),
]


def with_shared_options[Shared, Returned](
    function: Callable[..., object],
    parameter: str,
    shared: type[Shared],
    run: Callable[[Shared, dict[str, Any]], Returned],
) -> Callable[..., Returned]:
    """A command with the function's parameters, but with the class's fields in place of one of them.

    `run` is given those fields as an instance, and the function's other arguments.
    """
    fields = inspect.signature(shared).parameters

    @functools.wraps(function)
    def command(**arguments: Any) -> Returned:
        return run(shared(**{name: arguments.pop(name) for name in fields}), arguments)

    own = [one for name, one in inspect.signature(function).parameters.items() if name != parameter]
    parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in (*own, *fields.values())]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {one.name: one.annotation for one in parameters}
    return command
