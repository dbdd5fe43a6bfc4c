"""The result as one HTML page that works offline.

The summary is plain HTML. The calls are data (view.py), which the page's script draws as text and never as markup.
"""

import base64
import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jinja2
import msgspec

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.findings.ruleset import REGISTERED
from tapdiff.analysis.report.escaping import printable
from tapdiff.analysis.report.html.charts import distributions, token_bars
from tapdiff.analysis.report.html.interning import encode
from tapdiff.analysis.report.html.links import call_link, cell_link, evidence_link
from tapdiff.analysis.report.html.page_data import MOST_EVIDENCE, MOST_TABLE_ROWS, build_page_data, show_command
from tapdiff.analysis.report.sharing import SharedText
from tapdiff.tap.model import Call
from tapdiff.tap.store.gc import no_collections

MOST_BYTES = 10_000_000
MOST_FINDINGS = 300

TEMPLATES = Path(__file__).resolve().parents[3] / "templates"  # beside analysis/, in a checkout and in a wheel
_STYLES = ("theme", "frame", "summary", "charts", "list", "turn", "conversation", "stream", "raw")  # in cascade order


def render_html(result: Result, *, content: bool = True, first: Sequence[Call] = ()) -> str:
    """Return the page. The calls in `first` get their details before any others, and it opens on the first of them."""
    shared = None if content else SharedText(result)
    result = shared.result(result) if shared else result
    templates = _environment(result, content)
    findings = result.findings[:MOST_FINDINGS]
    summary = templates.get_template("summary.html").render(
        findings=findings,
        failing=list(filter(result.fails, findings)),
        most_evidence=MOST_EVIDENCE,
        most_rows=MOST_TABLE_ROWS,
        token_bars=token_bars(result),
        distributions=list(distributions(result)),
    )
    with no_collections():
        page = build_page_data(result, findings, first, MOST_BYTES - len(summary.encode()), content)
    data = encode(shared.data(msgspec.to_builtins(page, enc_hook=str)) if shared else page).decode()
    style = "\n".join((TEMPLATES / "style" / f"{name}.css").read_text(encoding="utf-8") for name in _STYLES)
    # The modules that a script imports inherit its nonce, which they would not its hash. This nonce is a digest of
    # the captured text, which therefore cannot contain it, and the same result still gives the same page.
    nonce = _digest(summary + data)
    return templates.get_template("page.html").render(
        style=style,
        style_digest=_digest(style),
        nonce=nonce,
        import_map=_import_map(),
        summary=summary,
        data=data,
        total=len(page.turns) + page.unlisted,
        listed=len(page.turns),
        detailed=sum(turn.detail is not None for turn in page.turns),
    )


def _environment(result: Result, content: bool) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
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
    return templates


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
