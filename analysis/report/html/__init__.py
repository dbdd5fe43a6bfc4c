"""The result as one HTML page that works offline.

The summary is plain HTML. The calls are data (view.py), which the page's script draws as text and never as markup.
`tapdiff view` serves the same page, and gives it that data as it asks.
"""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import jinja2

from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.findings.ruleset import REGISTERED
from tapdiff.analysis.report.escaping import printable
from tapdiff.analysis.report.html.answers import changed_answers
from tapdiff.analysis.report.html.charts import distributions, token_bars
from tapdiff.analysis.report.html.details import MOST_EVIDENCE
from tapdiff.analysis.report.html.interning import encode
from tapdiff.analysis.report.html.links import call_link, cell_link, evidence_link
from tapdiff.analysis.report.html.page_data import MOST_TABLE_ROWS, build_page_data, show_command
from tapdiff.analysis.report.html.shared_page import shared_page
from tapdiff.analysis.report.html.turns import NumberedFindings, status_of
from tapdiff.analysis.report.messages import accept_command, tests_of
from tapdiff.analysis.report.sharing import for_report
from tapdiff.tap.model import Call
from tapdiff.tap.store.gc import no_collections

MOST_BYTES = 10_000_000
MOST_FINDINGS = 300

TEMPLATES = Path(__file__).resolve().parents[3] / "templates"  # beside analysis/, in a checkout and in a wheel
_STYLES = ("theme", "frame", "summary", "charts", "list", "turn", "conversation", "stream", "raw")  # in cascade order


def render_html(result: Result, *, content: bool = True, first: Sequence[Call] = ()) -> str:
    """Return the page. The calls in `first` get their details before any others, and it opens on the first of them."""
    result = for_report(result, content=content)
    findings = dict(enumerate(listed_findings(result)))
    summary = render_summary(result, findings, content=content)
    with no_collections():
        page = build_page_data(result, findings, first, MOST_BYTES - len(summary.encode()), content)
    contents = _render(
        "parts/contents.html",
        result=result,
        content=content,
        total=len(page.turns) + page.unlisted,
        listed=len(page.turns),
        detailed=sum(turn.detail is not None for turn in page.turns),
    )
    data = page if content else shared_page(page)
    return render_page(result.command, page_title(result), verdict_word(result), summary + contents, data)


def listed_findings(result: Result) -> list[Finding]:
    return [*result.findings, *result.accepted][:MOST_FINDINGS]


def render_summary(result: Result, findings: NumberedFindings, *, content: bool = True) -> str:
    return _render(
        "summary.html",
        result=result,
        content=content,
        findings=findings,
        failing=list(filter(result.fails, result.findings[:MOST_FINDINGS])),
        answers=changed_answers(result, content),
        token_bars=token_bars(result),
        distributions=list(distributions(result)),
        call_link=partial(call_link, result),
        cell_link=partial(cell_link, result),
        evidence_link=partial(evidence_link, result),
    )


def render_no_verdict(heading: str, reason: str, captures: Mapping[str, str]) -> str:
    """Return what `view` shows in place of a summary. `captures` has their names, by the label of their side."""
    return _render("parts/no_verdict.html", heading=heading, reason=reason, captures=captures)


def render_page(command: str, title: str, verdict: str, summary: str, data: object, *, live: bool = False) -> str:
    """Return the page around a summary's HTML and a `PageView`. Only a `live` page may make requests."""
    encoded = encode(data).decode()
    style = "\n".join((TEMPLATES / "style" / f"{name}.css").read_text(encoding="utf-8") for name in _STYLES)
    return _render(
        "page.html",
        command=command,
        title=title,
        verdict=verdict,
        live=live,
        style=style,
        style_digest=_digest(style),
        # The modules that a script imports inherit its nonce, which they would not its hash. This nonce is a digest
        # of the captured text, which therefore cannot contain it, and the same result still gives the same page.
        nonce=_digest(summary + encoded),
        import_map=_import_map(),
        summary=summary,
        data=encoded,
    )


def verdict_word(result: Result) -> str:
    return "PASS" if result.passed else "FAIL"


def page_title(result: Result) -> str:
    return f"{verdict_word(result)}: {result.tally} · tapdiff {result.command}"


def _render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["status_of"] = status_of
    templates.globals.update(
        rules=REGISTERED,
        counted=counted,
        show_command=show_command,
        accept_command=accept_command,
        tests_of=tests_of,
        most_evidence=MOST_EVIDENCE,
        most_rows=MOST_TABLE_ROWS,
    )
    return templates


def _printable(value: object) -> object:
    is_text = isinstance(value, str) and not hasattr(value, "__html__")  # which marks what a macro has rendered
    return printable(str(value)) if is_text else value


def _import_map() -> str:
    """Return an import map that holds each module of templates/script/ as a data URL, named as in "page/dom.js"."""
    folder, imports = TEMPLATES / "script", {}
    for file in sorted(folder.rglob("*.js")):
        name = f"page/{file.relative_to(folder).as_posix()}"
        source = file.read_bytes() + f"//# sourceURL={name}\n".encode()  # for stack traces
        imports[name] = f"data:text/javascript;base64,{base64.b64encode(source).decode()}"
    return encode({"imports": imports}).decode()


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
