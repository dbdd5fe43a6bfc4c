"""The report formats that go to a file."""

from pkgutil import resolve_name

from tapdiff.analysis.findings.result import Result

# Each writer, and whether it holds prompts and answers by default. Those that get posted in public do not.
_WRITERS = {
    "html": ("tapdiff.analysis.report.html:render_html", True),
    "json": ("tapdiff.analysis.report.as_json:render_json", True),
    "junit": ("tapdiff.analysis.report.junit:render_junit", False),
    "markdown": ("tapdiff.analysis.report.markdown:render_markdown", False),
}


def render(kind: str, result: Result, *, content: bool | None = None) -> str:
    writer, by_default = _WRITERS[kind]
    text: str = resolve_name(writer)(result, content=by_default if content is None else content)
    return text
