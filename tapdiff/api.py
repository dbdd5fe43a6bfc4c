"""The Python API. docs/python-api.md describes it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import pandas as pd
from msgspec.structs import replace

import tapdiff.analysis.check
import tapdiff.analysis.compare
import tapdiff.analysis.gateway
from tapdiff.analysis.batches import Executor
from tapdiff.analysis.compare.answers import answer_row
from tapdiff.analysis.compare.answers.judge import command_words
from tapdiff.analysis.findings.finding import Party, Severity, Status
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.as_json import table_rows
from tapdiff.analysis.report.formats import pieces
from tapdiff.cli.report_files import require_destination, save
from tapdiff.config import load_options
from tapdiff.inputs import opened
from tapdiff.sources import CaptureFolder, Source, find_source
from tapdiff.tap.store.derive import refresh
from tapdiff.tap.store.schema import TABLES


class Capture:
    """A capture's four tables. docs/tables.md describes their columns."""

    def __init__(self, folder: CaptureFolder) -> None:
        self._folder = folder
        self._count = sum(part.calls for part in refresh(folder.path).values())

    def __repr__(self) -> str:
        return f"<tapdiff.Capture {self._folder.name}: {self._count} exchanges>"

    def _table(self, name: str) -> pd.DataFrame:
        return pd.read_parquet(self._folder.path / "tables" / name, dtype_backend="numpy_nullable")

    def _table_of_repeats(self, name: str) -> pd.DataFrame:
        """Hold each distinct text once, since an agent sends its history and its tools again on every turn."""
        texts = [column.name for column in TABLES[name].columns if column.type == "text"]
        path = self._folder.path / "tables" / name
        table = pd.read_parquet(path, dtype_backend="numpy_nullable", read_dictionary=texts)
        for column in texts:
            distinct = pd.array(table[column].cat.categories.tolist(), dtype=pd.StringDtype("python"))
            table[column] = distinct.take(table[column].cat.codes.to_numpy(), allow_fill=True)
        return table

    @cached_property
    def exchanges(self) -> pd.DataFrame:
        return self._table("exchanges")

    @cached_property
    def events(self) -> pd.DataFrame:
        return self._table("events")

    @cached_property
    def items(self) -> pd.DataFrame:
        return self._table_of_repeats("items")

    @cached_property
    def fields(self) -> pd.DataFrame:
        return self._table_of_repeats("fields")


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    status: Status | None
    at_fault: Party
    message: str
    hint: str
    evidence: tuple[str, ...]
    exchanges: tuple[str, ...]
    id: str
    title: str
    tests: tuple[str, ...]
    call_sites: tuple[str, ...]


class Report:
    def __init__(self, result: Result) -> None:
        self._result = result

    def __repr__(self) -> str:
        return f"<tapdiff.Report {'PASS' if self.passed else 'FAIL'}: {self._result.tally}. {self._result.scope}>"

    @property
    def passed(self) -> bool:
        return self._result.passed

    @cached_property
    def findings(self) -> list[Finding]:
        """The worst first."""
        name_of = self._result.name_of
        return [
            Finding(
                found.rule,
                found.severity,
                found.status,
                found.party,
                str(found.message),
                str(found.hint),
                tuple(f"{name_of(shown.call)} {shown.where}: {shown.shown}" for shown in found.evidence),
                tuple(call.id for call in self._result.calls_of(found)),
                found.id,
                found.title,
                tuple(found.tests),
                tuple(found.call_sites),
            )
            for found in self._result.findings
        ]

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """A row for each pair, with both sides' tokens, cost and times."""
        rows = list(self._result.pair_rows())
        return pd.DataFrame(rows, columns=None if rows else ["before", "after", "matched_by"])

    @cached_property
    def answers(self) -> pd.DataFrame:
        """A row for each pair of answers, with both texts. The most changed come first."""
        columns = ["before", "after", "test", "call_site", "before_text", "after_text", "similarity", "differs"]
        rows = pd.DataFrame(list(map(answer_row, self._result.all_answers())), columns=columns)
        return rows.sort_values("similarity", kind="stable", ignore_index=True)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The report's tables, under their keys in the JSON report."""
        return {table.key: pd.DataFrame(table_rows(table), columns=table.columns) for table in self._result.tables}

    @cached_property
    def totals(self) -> pd.DataFrame:
        """A row for each figure, and a column for each side."""
        figures = {measure.key: measure.values for measure in self._result.measures}
        columns = [side.label or "value" for side in self._result.sides]
        return pd.DataFrame(list(figures.values()), index=list(figures), columns=columns, dtype="Float64")

    def write(
        self,
        path: str | os.PathLike[str],
        kind: Literal["html", "json", "junit", "markdown"] = "html",
        *,
        content: bool | None = None,
    ) -> None:
        destination = require_destination(os.fspath(path), [side.capture for side in self._result.sides])
        save(destination, pieces(kind, self._result, content=content))


def load(source: Source | Sequence[Source]) -> Capture:
    """Open a capture, or files that `tapdiff import` reads."""
    return Capture(find_source(source).writable())


def check(
    capture: Capture | Source, *, ignore: Sequence[str] = (), config: Source | None = None, scheduler: str | None = None
) -> Report:
    """Find the faults in one capture, as `tapdiff check` does."""
    options = _options(config, ignore)
    with opened([_folder(capture, options)], Executor(), scheduler) as (only,):
        return Report(tapdiff.analysis.check.check(only, options))


def compare(
    before: Capture | Source,
    after: Capture | Source | None = None,
    *,
    baseline: Capture | Source | None = None,
    canary: bool = False,
    judge: str | Sequence[str] = (),
    ignore: Sequence[str] = (),
    config: Source | None = None,
    scheduler: str | None = None,
) -> Report:
    """Report what changed between two captures, as `tapdiff compare` does."""
    options = replace(_options(config, ignore), judge=command_words(judge) if isinstance(judge, str) else tuple(judge))
    folders = [_folder(source, options) for source in (before, after, baseline) if source is not None]
    with opened(folders, Executor(), scheduler) as (first, *others):
        second, again = (None if source is None else others.pop(0) for source in (after, baseline))
        result = tapdiff.analysis.compare.compare_captures(first, second, options, baseline=again, as_canary=canary)
    return Report(result)


def gateway(
    client_side: Capture | Source,
    upstream_side: Capture | Source,
    *,
    ignore: Sequence[str] = (),
    config: Source | None = None,
) -> Report:
    """Report what a gateway did to the calls that passed through it, as `tapdiff gateway` does."""
    options = _options(config, ignore)
    sides = _folder(client_side, options).open(), _folder(upstream_side, options).open()
    return Report(tapdiff.analysis.gateway.gateway(*sides, options))


def _folder(capture: Capture | Source, options: Options) -> CaptureFolder:
    return capture._folder if isinstance(capture, Capture) else find_source(capture, options)


def _options(config: Source | None, ignore: Sequence[str]) -> Options:
    return load_options(None if config is None else Path(config), [ignore] if isinstance(ignore, str) else ignore)
