"""`tapdiff serve`"""

from pathlib import Path
from typing import Annotated

import typer

from tapdiff.cli.verbose import Verbose


def command(
    capture: Annotated[str, typer.Argument(help="The capture, or importable file, that holds the answers.")],
    app: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="The app to run against it.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The app's port; 0 is any free one.")] = 0,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="CAPTURE", help="Record the calls into a new capture.")
    ] = None,
    inject: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FAULT[@N]",
            help="cut-stream, dropped-connection, repeated-events, 429, incomplete or responses-404. It is injected "
            "once for each distinct request, or with @N only into the Nth call. Repeatable.",
        ),
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Refuse a request that matches only nearly.")] = False,
    redact: Annotated[
        list[str] | None, typer.Option(metavar="REGEX", help="A pattern that the capture was made with. Repeatable.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take `volatile` and `redact` from this file, not tapdiff.toml.")
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no line for each call.")] = False,
    verbose: Verbose = False,
) -> None:
    """Answer an app from a capture, on either protocol, with no model and no key.

    \b
    Examples:
      tapdiff serve captures/before -o captures/after -- python app.py
      tapdiff serve captures/before --port 8080
      tapdiff serve captures/before --inject responses-404 -- pytest
    """
    from msgspec.structs import replace

    from tapdiff.cli.output import read_source
    from tapdiff.config import load_options
    from tapdiff.record.plan import require_posix
    from tapdiff.serve.faults import InjectedFault
    from tapdiff.serve.run import load_player, serve

    require_posix("serve")
    faults, options = [InjectedFault.parse(text) for text in inject or ()], load_options(config)
    options = replace(options, redact=(*(redact or ()), *options.redact))
    recorded = read_source(capture, options)
    player = load_player(recorded, options, faults, exact=exact)
    raise typer.Exit(serve(player, recorded, port=port, output=output, command=app or (), quiet=quiet))
