"""`tapdiff serve`"""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tapdiff.cli.target import Access, with_access
from tapdiff.cli.verbose import Verbose
from tapdiff.tap.errors import TapdiffError

if TYPE_CHECKING:
    from tapdiff.analysis.findings.options import Options
    from tapdiff.tap.client import Client


@with_access
def command(
    access: Access,
    capture: Annotated[str, typer.Argument(help="The capture, snapshot or importable file with the answers.")],
    app: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="The app to run against it.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on; 0 picks a free one.")
    ] = 0,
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
    exact: Annotated[
        bool, typer.Option("--exact", help="Use a recorded answer only if the request matches exactly.")
    ] = False,
    upstream: Annotated[
        str | None,
        typer.Option(metavar="BASE_URL", help="Send requests with no recorded answer to this API, with the real key."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Read `volatile` and `redact` from this file instead of tapdiff.toml."),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no line for each call.")] = False,
    verbose: Verbose = False,
) -> None:
    """Answer an app's model calls from a capture or snapshot, with no model and no key.

    A call that was recorded on Chat Completions can be served on Responses, and the other way round.

    \b
    Examples:
      tapdiff serve captures/before -o captures/after -- python app.py
      tapdiff serve captures/before --port 8080
      tapdiff serve captures/before --inject responses-404 -- pytest
      tapdiff serve snapshots --upstream https://api.openai.com/v1 -- pytest
    """
    from tapdiff.cli.output import read_source
    from tapdiff.config import load_options
    from tapdiff.record.plan import require_posix
    from tapdiff.serve.faults import InjectedFault
    from tapdiff.serve.recording_index import Tolerance
    from tapdiff.serve.run import SOME_UNMATCHED, ServePlan, load_player, serve

    require_posix("serve")
    faults, options = [InjectedFault.parse(text) for text in inject or ()], with_patterns(load_options(config), access)
    with upstream_client(upstream, access, options) as client:
        recorded = read_source(capture, options)
        tolerance = Tolerance.EXACT if exact else Tolerance.NEAR
        player = load_player(recorded, options, faults, tolerance, forwards=client is not None)
        status = serve(ServePlan(player, recorded, app or (), client, port, output, quiet))
    raise typer.Exit(status or (SOME_UNMATCHED if player.unmatched else 0))


def with_patterns(options: "Options", access: Access) -> "Options":
    from msgspec.structs import replace

    return replace(options, redact=(*(access.redact or ()), *options.redact))


def upstream_client(url: str | None, access: Access, options: "Options") -> AbstractContextManager["Client | None"]:
    """Return the client for --upstream. It takes the real key now, before the app's environment gets a stand-in."""
    if url is not None:
        return access.client(url, options)
    if access != Access(redact=access.redact):
        raise TapdiffError("--key-env, --header, --api-version, --timeout and --ca need --upstream")
    return nullcontext()
