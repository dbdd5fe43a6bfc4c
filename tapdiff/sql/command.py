"""`tapdiff sql`"""

import os.path
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from tapdiff.cli.output import console, read_source, remark, write_data
from tapdiff.tap.errors import TapdiffError

if TYPE_CHECKING:
    from tapdiff.tap.store.capture import StoredCapture

_EXAMPLE = 'tapdiff sql CAPTURE "SELECT * FROM exchanges"'
_FIRST_WORDS = ("SELECT", "WITH", "FROM", "DESCRIBE", "SHOW", "SUMMARIZE", "PIVOT", "UNPIVOT", "EXPLAIN")


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def command(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="CAPTURE... QUERY", help="Captures, or files that `import` reads, and then DuckDB's SQL in quotes."
        ),
    ],
    output: Annotated[Format, typer.Option("--format", help="The output format.")] = Format.table,
) -> None:
    """Query the tables of captures with SQL.

    The tables are exchanges, events, items and fields. Each has a column `capture`, with the capture's path as you
    typed it.

    \b
    Examples:
      tapdiff sql captures/after "DESCRIBE exchanges"
      tapdiff sql captures/after "SELECT seq, status, error_code FROM exchanges WHERE status >= 400"
      tapdiff sql captures/* "SELECT capture, sum(input_tokens) FROM exchanges GROUP BY ALL" --format csv
    """
    from tapdiff.show.lines import print_lines, terminal_width
    from tapdiff.sql.database import run_query
    from tapdiff.sql.writers import csv_pieces, json_pieces, table_lines

    captures, query = _captures_and_query(arguments)
    # A temporary capture lasts only as long as its object, so these are held until the query has ended.
    opened = {source: _with_current_tables(source) for source in dict.fromkeys(captures)}
    with run_query(query, {source: capture.path / "tables" for source, capture in opened.items()}) as result:
        if output is Format.table:
            screen = console()
            print_lines(table_lines(result, terminal_width(screen)), screen)
        else:
            for piece in csv_pieces(result) if output is Format.csv else json_pieces(result):
                write_data(piece.encode())


def _captures_and_query(arguments: list[str]) -> tuple[list[str], str]:
    *captures, query = arguments
    if any(word.upper() in _FIRST_WORDS and not os.path.lexists(word) for word in captures):
        raise TapdiffError(f"put the query in quotes, as in: {_EXAMPLE}")
    if not captures or os.path.lexists(query):
        raise TapdiffError(f"give a capture and then a query, as in: {_EXAMPLE}")
    return captures, query


def _with_current_tables(source: str) -> "StoredCapture":
    capture = read_source(source, tables=True)
    for notice in capture.notices:
        remark(f"{capture.name}: {notice.message}")
    capture.calls.clear()  # the query needs the memory more
    return capture
