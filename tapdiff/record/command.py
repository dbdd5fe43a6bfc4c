"""`tapdiff record`"""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from tapdiff.tap.errors import TapdiffError

_GATEWAY = "Both sides of a gateway"
_NETWORK = "Network"
_STORAGE = "What is stored"


def _print_script_path(wanted: bool) -> None:
    if wanted:
        print(Path(__file__).with_name("mitm_script.py"))
        raise typer.Exit


def command(
    capture: Annotated[Path, typer.Argument(help="A new folder for the capture.")],
    app: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="The app to run and record.")
    ] = None,
    upstream: Annotated[
        str | None,
        typer.Option(
            metavar="BASE_URL", help="Run as a reverse proxy for this API. Default: a forward proxy for any API."
        ),
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on. 0 is any free one.")
    ] = 0,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no line for each call.")] = False,
    view: Annotated[bool, typer.Option("--view", help="Watch the calls in the browser, as `view` does.")] = False,
    gateway: Annotated[
        str | None,
        typer.Option(
            metavar="BASE_URL",
            help="Record the calls to this gateway in CAPTURE/client, and the calls that it makes in CAPTURE/upstream.",
            rich_help_panel=_GATEWAY,
        ),
    ] = None,
    upstream_port: Annotated[
        int,
        typer.Option(
            min=0,
            max=65535,
            metavar="N",
            help="The port to listen on for the gateway's own calls.",
            rich_help_panel=_GATEWAY,
        ),
    ] = 0,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Listen on this address instead of 127.0.0.1. A forward proxy then requires a password.",
            rich_help_panel=_NETWORK,
        ),
    ] = None,
    host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Decrypt and record this host, and no other. Repeatable.", rich_help_panel=_NETWORK
        ),
    ] = None,
    upstream_ca: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PEM", help="Also trust this CA when verifying a server. Repeatable.", rich_help_panel=_NETWORK
        ),
    ] = None,
    redact: Annotated[
        list[str] | None,
        typer.Option(
            metavar="REGEX", help="Also redact text that matches this pattern. Repeatable.", rich_help_panel=_STORAGE
        ),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Read `redact` from this file instead of tapdiff.toml.", rich_help_panel=_STORAGE
        ),
    ] = None,
    max_size: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="Stop storing calls when the log reaches this size, such as 2GB.",
            rich_help_panel=_STORAGE,
        ),
    ] = None,
    _script_path: Annotated[
        bool,
        typer.Option(
            "--script-path",
            callback=_print_script_path,
            is_eager=True,
            help="Print the path of the script for `mitmdump -s`.",
        ),
    ] = False,
) -> None:
    """Record an app's model calls into a new capture.

    \b
    Examples:
      tapdiff record captures/before -- python app.py
      tapdiff record captures/after --upstream https://api.openai.com/v1 -- node app.js
      tapdiff record captures/live --upstream http://localhost:4000/v1 --port 8080
      tapdiff record captures/hop --gateway http://localhost:4000/v1 \\
          --upstream https://api.openai.com/v1 --upstream-port 8081 -- python app.py
    """
    from tapdiff.config import load_patterns
    from tapdiff.record.plan import RecordedSide, RecordingPlan, around_gateway, parse_size, require_posix
    from tapdiff.tap.recorder.listener import Upstream
    from tapdiff.tap.recorder.model_apis import ModelApis

    require_posix("record")
    if sys.argv[-len(app or ()) - 2 :] == ["--", str(capture), *(app or ())]:
        raise TapdiffError("name a new folder for the capture before --, as in: tapdiff record captures/a -- COMMAND")
    provider = None if upstream is None else Upstream.parse(upstream)
    if host and provider:
        raise TapdiffError("--host is for a forward proxy: with --upstream, only that one host is reached")
    if gateway is not None:
        sides = around_gateway(capture, Upstream.parse(gateway), provider, (port, upstream_port))
    elif upstream_port:
        raise TapdiffError("--upstream-port needs --gateway")
    else:
        sides = [RecordedSide(capture, provider, port)]
    plan = RecordingPlan(
        sides,
        ModelApis(host or (), os.environ),
        command=app or (),
        listen=listen,
        private_cas=upstream_ca or (),
        patterns=load_patterns(config, redact),
        max_bytes=None if max_size is None else parse_size(max_size),
        quiet=quiet,
    )

    from tapdiff.record.run import record

    if not view:
        raise typer.Exit(record(plan))

    from tapdiff.view.process import ViewProcess

    with ViewProcess(capture, config) as page:
        status = record(plan, on_created=page.start)
        if app and capture.exists():
            page.wait_for_reader()
    raise typer.Exit(status)
