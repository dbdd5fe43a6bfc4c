"""`tapdiff gateway`"""

from typing import TYPE_CHECKING, Annotated

import typer

from tapdiff.cli.reporting import reporting

if TYPE_CHECKING:
    from tapdiff.analysis.findings.options import Options
    from tapdiff.analysis.findings.result import Result


@reporting
def command(
    options: "Options",
    client_side: Annotated[str, typer.Argument(help="The capture of the traffic between the app and the gateway.")],
    upstream_side: Annotated[
        str, typer.Argument(help="The capture of the traffic between the gateway and the provider.")
    ],
    ignore_field: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD",
            help="Let the gateway drop or change this field, such as `metadata` or `tools[*].strict`. Repeatable.",
            rich_help_panel="Verdict",
        ),
    ] = None,
) -> "Result":
    """Show what a gateway dropped, changed or added in requests and responses.

    It compares the traffic in front of the gateway with the traffic behind it. `record --gateway` records both sides at
    once. Each side may also be a file that `import` reads, such as a HAR file.

    \b
    Examples:
      tapdiff gateway captures/hop/client captures/hop/upstream
      tapdiff gateway client.har upstream.har --html report.html
      tapdiff gateway client.flow upstream.flow --ignore-field metadata
    """
    from msgspec.structs import replace

    from tapdiff.analysis.gateway import gateway
    from tapdiff.cli.output import read_source

    options = replace(options, ignore_fields=(*options.ignore_fields, *(ignore_field or ())))
    return gateway(read_source(client_side, options), read_source(upstream_side, options), options)
