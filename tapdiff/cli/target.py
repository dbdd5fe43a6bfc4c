"""The options that `probe` and `replay` share: how to reach an API, and with which key."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tapdiff.cli.shared_options import Redact, with_shared_options
from tapdiff.tap.errors import TapdiffError

if TYPE_CHECKING:
    from tapdiff.analysis.findings.options import Options
    from tapdiff.tap.client import Client

_DAY_SECONDS = 86_400


def _option(*flags: str, metavar: str, help: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, rich_help_panel="Connection")


@dataclass(frozen=True)
class Access:
    key_env: Annotated[
        str | None,
        _option(
            metavar="NAME",
            help="The environment variable that holds the API key. Without this option, OPENAI_API_KEY is sent only "
            "to api.openai.com or to the server in OPENAI_BASE_URL, and any other server gets no key.",
        ),
    ] = None
    header: Annotated[
        list[str] | None,
        _option("--header", "-H", metavar="'NAME: VALUE'", help="Add this header to every request. Repeatable."),
    ] = None
    api_version: Annotated[str | None, _option(metavar="DATE", help="The api-version to send to Azure.")] = None
    timeout: Annotated[
        float, _option(metavar="SECONDS", help="The time limit for one request, including its response.")
    ] = 120
    ca: Annotated[
        Path | None, _option("--ca", metavar="FILE", help="Verify the server only against the CA in this PEM file.")
    ] = None
    redact: Redact = None

    def client(self, base_url: str, options: "Options") -> "Client":
        """Refuses bad options, and sends nothing yet. Close it, or use it in a `with` block."""
        from tapdiff.tap.client import Client, target_for
        from tapdiff.tap.redact import compile_patterns

        if not 0 < self.timeout <= _DAY_SECONDS:
            raise TapdiffError(f"--timeout must be above 0 and at most {_DAY_SECONDS:,} seconds")
        target = target_for(base_url, key_env=self.key_env, headers=self.header or (), api_version=self.api_version)
        patterns = compile_patterns([*(self.redact or ()), *options.redact])
        return Client(target, timeout=self.timeout, ca=self.ca, patterns=patterns)


def with_access[Returned](run: Callable[..., Returned]) -> Callable[..., Returned]:
    """Gives a command these options in place of its parameter `access`."""
    return with_shared_options(run, "access", Access, lambda access, arguments: run(access=access, **arguments))
