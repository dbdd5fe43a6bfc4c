"""`tapdiff sql`"""

from enum import StrEnum
from typing import Annotated

import typer


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def command(
    captures: Annotated[
        list[str], typer.Argument(metavar="CAPTURE...", help="Captures, or files that `import` reads.")
    ],
    query: Annotated[str, typer.Argument(help="DuckDB's SQL, in quotes.")],
    output: Annotated[Format, typer.Option("--format", help="How to write the rows.")] = Format.table,
) -> None:
    """Query the tables of captures with SQL.

    The tables are exchanges, events, items and fields. Each has a column `capture`, with the name that you gave.

    \b
    Examples:
      tapdiff sql captures/after "DESCRIBE exchanges"
      tapdiff sql captures/after "SELECT seq, status, error_code FROM exchanges WHERE status >= 400"
      tapdiff sql captures/* "SELECT capture, sum(input_tokens) FROM exchanges GROUP BY ALL" --format csv
    """
    from contextlib import ExitStack

    from tapdiff.cli.output import console
    from tapdiff.cli.pipes import write_data
    from tapdiff.show.lines import print_lines
    from tapdiff.sql.database import answering
    from tapdiff.sql.folders import current_tables
    from tapdiff.sql.writers import csv_pieces, json_pieces, table_lines

    with ExitStack() as stack:
        tables = {source: stack.enter_context(current_tables(source)) for source in dict.fromkeys(captures)}
        answer = stack.enter_context(answering(query, tables))
        if output is Format.table:
            screen = console()
            print_lines(table_lines(answer, screen.width if screen.file.isatty() else None), screen)
        else:
            for piece in csv_pieces(answer) if output is Format.csv else json_pieces(answer):
                write_data(piece.encode())
