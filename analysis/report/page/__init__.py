"""The result as one HTML page that works offline.

The summary is plain HTML. The calls are data (view.py), which the page's script draws as text and never as markup.
"""

from collections.abc import Sequence
from functools import partial

from analysis.catalog import RULES
from analysis.phrases import counted
from analysis.report.page.assets import environment
from analysis.report.page.charts import distributions, token_bars
from analysis.report.page.groups import MOST_TABLE_ROWS
from analysis.report.page.links import call_link, cell_link, evidence_link
from analysis.report.page.marks import MOST_EVIDENCE
from analysis.report.page.pools import encode
from analysis.report.page.traffic import show_command, traffic
from analysis.result import Result
from tap.model import Call

MOST_BYTES = 10_000_000
MOST_FINDINGS = 300


def render_html(result: Result, *, content: bool = True, first: Sequence[Call] = ()) -> str:
    """The calls in `first` get their details before any others, and the page opens on the first of them."""
    templates = environment()
    templates.globals.update(
        result=result,
        content=content,
        rules=RULES,
        counted=counted,
        call_link=partial(call_link, result),
        cell_link=partial(cell_link, result),
        evidence_link=partial(evidence_link, result),
        show_command=show_command,
    )
    findings = result.findings[:MOST_FINDINGS]
    summary = templates.get_template("summary.html").render(
        findings=findings,
        failing=list(filter(result.fails, findings)),
        most_evidence=MOST_EVIDENCE,
        most_rows=MOST_TABLE_ROWS,
        token_bars=token_bars(result),
        distributions=list(distributions(result)),
    )
    calls = traffic(result, findings, first, MOST_BYTES - len(summary.encode()), content)
    return templates.get_template("page.html").render(
        summary=summary,
        data=encode(calls).decode(),
        total=len(calls.entries) + calls.unlisted,
        listed=len(calls.entries),
        detailed=sum(entry.detail is not None for entry in calls.entries),
    )
