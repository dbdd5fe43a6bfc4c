"""DuckDB over the parquet files of some captures, as they lie."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import duckdb

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.store.folder import link_or_copy
from tapdiff.tap.store.schema import TABLES

CAPTURE_COLUMN = "capture"
_ROWS_AT_ONCE = 2048
_WRITING = (duckdb.StatementType.COPY, duckdb.StatementType.EXPORT, duckdb.StatementType.ATTACH)


class QueryResult(NamedTuple):
    columns: list[str]
    rows: Iterator[tuple[object, ...]]


@contextmanager
def run_query(query: str, tables: Mapping[str, Path]) -> Iterator[QueryResult]:
    """Run a query over each named folder of tables. It can reach no other file, and no network."""
    with (
        tempfile.TemporaryDirectory(prefix="tapdiff-") as scratch,
        duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}) as database,
        ThreadPoolExecutor(1) as worker,  # DuckDB can be deaf to Ctrl-C for as long as it holds the main thread
    ):
        try:
            _prepare(database, tables, Path(scratch))
            if not (statements := database.extract_statements(query)):
                raise TapdiffError("the query is empty")
            if any(statement.type in _WRITING for statement in statements):
                raise TapdiffError(
                    "a query cannot write files: to save its rows, use --format csv or --format json and redirect "
                    "the output"
                )
            worker.submit(database.execute, query).result()
            batches = iter(lambda: worker.submit(database.fetchmany, _ROWS_AT_ONCE).result(), [])
            yield QueryResult([column[0] for column in database.description], chain.from_iterable(batches))
        except duckdb.Error as error:
            raise TapdiffError(_error_message(error)) from None
        finally:
            database.interrupt()  # closing would wait for a query that is still running


def _prepare(database: duckdb.DuckDBPyConnection, tables: Mapping[str, Path], scratch: Path) -> None:
    links = {name: folder.resolve() for name, folder in tables.items()}
    for number, (name, folder) in enumerate(links.items()):
        # DuckDB reads a path as a pattern, and some names cannot be escaped. It sees such a folder through a link.
        if not all(re.fullmatch(r"[\w .-]+", part) for part in folder.parts[1:]):
            links[name] = scratch / str(number)
            link_or_copy(folder, links[name])
    for table in TABLES:
        selects = (
            f"SELECT *, {_literal(name)} AS {CAPTURE_COLUMN} "
            f"FROM read_parquet({_literal(str(link / table / '[!.]*.parquet'))}, hive_partitioning = false)"
            for name, link in links.items()
        )
        database.execute(f"CREATE VIEW {table} AS {' UNION ALL '.join(selects)}")
    database.execute(f"""
        SET TimeZone = 'UTC';
        SET enable_progress_bar = false;
        SET temp_directory = {_literal(str(scratch / "spill"))};
        SET allowed_directories = [{", ".join(_literal(str(link)) for link in links.values())}];
        SET enable_external_access = false;
        SET lock_configuration = true;
    """)


def _literal(text: str) -> str:
    return "'" + text.encode(errors="replace").decode().replace("'", "''") + "'"


def _error_message(error: duckdb.Error) -> str:
    """DuckDB's message, less its picture of the query."""
    message = " ".join(re.split(r"\n+LINE \d+:", str(error))[0].split())
    if isinstance(error, duckdb.PermissionException):
        return f"a query can read the captures' tables and nothing else: {message}"
    if isinstance(error, duckdb.CatalogException) and "Table with name" in message:
        return f"{message.partition('!')[0]}. The tables are {', '.join(TABLES)}"
    return message
