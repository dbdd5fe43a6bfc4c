"""`tapdiff probe`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tapdiff.cli.reporting import reporting
from tapdiff.cli.target import Access, with_access
from tapdiff.probe import PROBE_NAMES
from tapdiff.tap.errors import TapdiffError

if TYPE_CHECKING:
    from tapdiff.analysis.findings.options import Options
    from tapdiff.analysis.findings.result import Result


@reporting
@with_access
def command(
    options: "Options",
    access: Access,
    base_url: Annotated[
        str, typer.Argument(metavar="BASE_URL", help="The base URL as you give it to an SDK, usually ending in /v1.")
    ],
    model: Annotated[
        str, typer.Option("--model", metavar="NAME", help="The model to test. On Azure, the deployment's name.")
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="CAPTURE",
            help="Save the calls in this new folder. Default: a new folder in captures/.",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PROBE,...",
            help=f"Run only these probes, and those that they depend on. The probes are: {', '.join(PROBE_NAMES)}.",
        ),
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="PROBE,...", help="Skip these probes, and those that depend on them.")
    ] = None,
    max_tokens: Annotated[
        int, typer.Option(metavar="N", min=32, help="The output token limit of each request, including reasoning.")
    ] = 1000,
) -> "Result":
    """Test which features of the Responses API an endpoint really supports.

    It sends up to about 80 small requests, and repeats each test on Chat Completions for comparison.

    \b
    Examples:
      tapdiff probe https://api.openai.com/v1 --model gpt-5-mini
      tapdiff probe http://localhost:4000/v1 --model main --key-env GATEWAY_KEY
      tapdiff probe http://localhost:8080/v1 --model local --only streaming,pdf
    """
    from tapdiff.analysis.report.escaping import one_line
    from tapdiff.probe.probe_run import choose
    from tapdiff.probe.run import default_capture, run_probes

    if not model.strip() or not model.isprintable():
        raise TapdiffError("--model must be a model's name")
    capabilities = choose(only or (), skip or ())
    with access.client(base_url, options) as client:
        return run_probes(
            client,
            model,
            capabilities,
            max_tokens=max_tokens,
            output=output or default_capture(),
            options=options,
            progress=lambda line: typer.echo(one_line(line), err=True),
        )
