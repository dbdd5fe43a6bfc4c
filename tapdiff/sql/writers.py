"""A query's result as a table, CSV or JSON, a row at a time."""

import csv
import io
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import batched, chain, islice
from uuid import UUID

import msgspec
from rich.text import Text

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.report.escaping import one_line, printable_json, spreadsheet_text
from tapdiff.show.columns import Columns
from tapdiff.show.lines import BLANK, Line, StyledText, hanging
from tapdiff.sql.database import QueryResult

_MEASURED_ROWS = 1_000
_ROWS_AT_ONCE = 500
_NUMBERS = (int, float, Decimal)
_ENCODER = msgspec.json.Encoder(decimal_format="number")


def table_lines(result: QueryResult, width: int | None) -> Iterator[Line]:
    """Cells are cut to a terminal's `width`, and whole in a pipe. A row too wide even so is shown as a list."""
    sample = list(islice(result.rows, _MEASURED_ROWS))
    titles = list(map(one_line, result.columns))
    right = [n for n in range(len(titles)) if any(type(row[n]) in _NUMBERS for row in sample)]
    columns = Columns.around(titles, [list(map(_cell, row)) for row in sample], right)
    if width:
        columns.shrink(width, narrowest=16)
    as_list = width is not None and columns.row_width > width
    name_width = max(map(len, titles))
    if not as_list:
        yield Line(columns.head())
    count = 0
    for count, row in enumerate(chain(sample, result.rows), 1):
        if not as_list:
            yield Line(columns.row(list(map(_cell, row))))
            continue
        if count > 1:
            yield BLANK
        for title, value in zip(titles, row, strict=True):
            yield hanging(Text(f"{title:{name_width}}  ", "bold"), Text(*_cell(value)))
    if width:
        yield Line(Text(counted(count, "row"), "dim"))


def csv_pieces(result: QueryResult) -> Iterator[str]:
    for rows in batched(chain([result.columns], result.rows), _ROWS_AT_ONCE):
        piece = io.StringIO()
        csv.writer(piece).writerows(map(_csv_cell, row) for row in rows)
        yield piece.getvalue()


def json_pieces(result: QueryResult) -> Iterator[str]:
    """An array with an object on each line."""
    keys: list[str] = []
    for name in result.columns:
        while name in keys:  # as in `SELECT *` over a join
            name += "_"
        keys.append(name)
    opening = "["
    for rows in batched(result.rows, _ROWS_AT_ONCE):
        objects = b",\n".join(_encode(dict(zip(keys, row, strict=True))) for row in rows)
        yield f"{opening}\n{printable_json(objects.decode())}"
        opening = ","
    yield "[]\n" if opening == "[" else "\n]\n"


def _encode(value: object) -> bytes:
    try:
        return _ENCODER.encode(value)
    except TypeError:  # a MAP takes any key, as in histogram(streamed)
        return _ENCODER.encode(_with_text_keys(value))


def _with_text_keys(value: object) -> object:
    if isinstance(value, dict):
        return {_text(key): _with_text_keys(held) for key, held in value.items()}
    return list(map(_with_text_keys, value)) if isinstance(value, list | tuple) else value


def _text(value: object) -> str:
    if isinstance(value, str | Decimal | UUID | date | time | timedelta) or type(value) in _NUMBERS:
        return str(value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else _encode(value).decode()


def _cell(value: object) -> StyledText:
    return ("NULL", "dim") if value is None else (one_line(_text(value)), "")


def _csv_cell(value: object) -> object:
    return value if value is None or type(value) in _NUMBERS else spreadsheet_text(_text(value))
