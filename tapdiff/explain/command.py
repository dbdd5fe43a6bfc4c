"""`tapdiff explain`"""

from typing import Annotated

import typer


def command(
    rule: Annotated[str | None, typer.Argument(help="A rule's name, as a finding gives it. Without it, all.")] = None,
) -> None:
    """List the rules, or explain one.

    \b
    Examples:
      tapdiff explain
      tapdiff explain stream-never-finished
    """
    from tapdiff.cli.output import console
    from tapdiff.explain.catalog import rule_named
    from tapdiff.explain.rule_docs import rule_list, rule_page

    console().print(rule_page(rule_named(rule)) if rule else rule_list())
