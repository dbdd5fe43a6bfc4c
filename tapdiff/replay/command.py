"""`tapdiff replay`"""

from pathlib import Path
from typing import Annotated

import typer

from tapdiff.cli.target import Access, with_access
from tapdiff.tap.errors import TapdiffError

_CARE = "Cost and effects"


@with_access
def command(
    access: Access,
    capture: Annotated[str, typer.Argument(help="A capture, or a file that `import` reads.")],
    to: Annotated[str, typer.Option(metavar="BASE_URL", help="The provider or gateway to send the calls to.")],
    protocol: Annotated[
        str | None,
        typer.Option(
            "--as",
            metavar="PROTOCOL",
            help="Translate every call to chat or responses. By default, each call keeps its protocol.",
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="CAPTURE", help="Save the calls in this new folder.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this model in place of the recorded one.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print each request as JSON, and send nothing.", rich_help_panel=_CARE)
    ] = False,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Send only the first N calls.", rich_help_panel=_CARE)
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Send more than 20 calls without asking.", rich_help_panel=_CARE)
    ] = False,
    concurrency: Annotated[
        int, typer.Option(min=1, max=64, metavar="N", help="How many calls to send at once.", rich_help_panel=_CARE)
    ] = 4,
    retries: Annotated[
        int,
        typer.Option(
            min=0,
            max=10,
            metavar="N",
            help="How many times to retry a call after an error that the SDKs retry, such as a 429.",
            rich_help_panel=_CARE,
        ),
    ] = 2,
    allow_actions: Annotated[
        bool,
        typer.Option(
            "--allow-actions",
            help="Also send calls with tools that can have side effects, such as MCP, shell or computer tools.",
            rich_help_panel=_CARE,
        ),
    ] = False,
    same_account: Annotated[
        bool,
        typer.Option(
            "--same-account",
            help="Keep file ids, item ids and encrypted reasoning. Use it when the target is a gateway to the provider "
            "account that was recorded.",
            rich_help_panel=_CARE,
        ),
    ] = False,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Read the configuration from this file in place of tapdiff.toml."),
    ] = None,
) -> None:
    """Send a capture's requests again, to try another provider, gateway, model or protocol.

    The responses are saved in a new capture, which you can `compare` with the original.

    \b
    Examples:
      tapdiff replay captures/before --to https://api.openai.com/v1 --as responses --dry-run
      tapdiff replay captures/before --to https://api.openai.com/v1 --as responses -o captures/trial
      tapdiff replay captures/before --to http://localhost:4000/v1 --key-env GATEWAY_KEY -o captures/gw
    """
    if output is None and not dry_run:
        raise TapdiffError("name a folder for the new capture with -o, or preview the requests with --dry-run")

    from tapdiff.cli.output import read_source
    from tapdiff.config import load_options
    from tapdiff.replay import run
    from tapdiff.replay.plan import ReplayOptions

    options = load_options(config)
    source = read_source(capture, options)
    with access.client(to, options) as client:
        replay_options = ReplayOptions(str(client.target), protocol, model, limit, allow_actions, same_account)
        plan = run.plan_for(source, replay_options)
        if dry_run or output is None:
            run.dry_run(source, plan, client.target, options)
            return
        status = run.replay(source, plan, client, output, options, yes=yes, concurrency=concurrency, retries=retries)
    raise typer.Exit(status)
