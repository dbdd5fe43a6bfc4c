"""`tapdiff explain`"""

from typing import Annotated

import typer


def command(
    name: Annotated[
        str | None,
        typer.Argument(help="A rule's name, a family of rules, or a command such as compare to list its rules."),
    ] = None,
    list_all: Annotated[bool, typer.Option("--all", help="List every rule.")] = False,
) -> None:
    """Explain a rule, or list the families of rules.

    \b
    Examples:
      tapdiff explain
      tapdiff explain system-prompt
      tapdiff explain stream-never-finished
    """
    from tapdiff.cli.output import console
    from tapdiff.explain.catalog import RULES, rule_named
    from tapdiff.explain.rule_docs import family_list, rule_list, rule_page

    if name is None:
        console().print(rule_list() if list_all else family_list())
    else:
        console().print((name not in RULES and rule_list(name)) or rule_page(rule_named(name)))
