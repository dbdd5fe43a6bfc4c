"""`--help` as plain text in sections.

Typer's Rich pages are slow to import and draw boxes in a pipe. Its plain pages have no sections, and spell arguments
as `{capture}` and `<list[str]>`.
"""

import re
from collections import defaultdict
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup

_RANGE = re.compile(r"; [\d.<=]*x[<>=\d.]+(?=])|  \[[\d.<=]*x[<>=\d.]+]")  # such as 0<=x<=65535


class QuickHelpGroup(TyperGroup):
    """Prints a command's help before parsing options, for which Typer imports Pydantic and takes twice as long."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        match args:
            case [name, flag] if name in self.commands and flag in ctx.help_option_names and not ctx.resilient_parsing:
                command = self.commands[name]
                print(command.context_class(command, info_name=name, parent=ctx).get_help())
                ctx.exit()
        return super().parse_args(ctx, args)


class SectionedCommand(TyperCommand):
    """Lists each option under its `rich_help_panel`, and spells arguments in capitals."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(_usage_name(one) for one in self.params if isinstance(one, TyperArgument))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, Arguments=[], Options=[])
        for parameter in self.params:
            if isinstance(parameter, TyperArgument):
                sections["Arguments"].append((_usage_name(parameter), parameter.help or ""))
            elif record := parameter.get_help_record(ctx):
                title = getattr(parameter, "rich_help_panel", None) or "Options"
                sections[title].append((record[0], _RANGE.sub("", record[1])))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _usage_name(argument: TyperArgument) -> str:
    name = argument.metavar or (argument.name or "").upper()
    if argument.nargs != 1 and "..." not in name:
        name += "..."
    return name if argument.required or name.startswith("[") else f"[{name}]"
