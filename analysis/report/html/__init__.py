"""The result as one HTML page that works offline.

The summary is plain HTML. The calls are data (view.py), which the page's script draws as text and never as markup.
"""

from collections.abc import Sequence
from functools import partial

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.findings.ruleset import REGISTERED
from tapdiff.analysis.report.html.assets import environment
from tapdiff.analysis.report.html.charts import distributions, token_bars
from tapdiff.analysis.report.html.groups import MOST_TABLE_ROWS
from tapdiff.analysis.report.html.interning import encode
from tapdiff.analysis.report.html.links import call_link, cell_link, evidence_link
from tapdiff.analysis.report.html.marks import MOST_EVIDENCE
from tapdiff.analysis.report.html.traffic import show_command, traffic
from tapdiff.tap.model import Call

MOST_BYTES = 10_000_000
MOST_FINDINGS = 300


def render_html(result: Result, *, content: bool = True, first: Sequence[Call] = ()) -> str:
    """The calls in `first` get their details before any others, and the page opens on the first of them."""
    templates = environment()
    templates.globals.update(
        result=result,
        content=content,
        rules=REGISTERED,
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
