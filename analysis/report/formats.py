"""The report formats that go to a file."""

from collections.abc import Iterable
from pkgutil import resolve_name

from tapdiff.analysis.findings.result import Result

# Each writer, and whether it holds prompts and answers by default. Those that get posted in public do not.
_WRITERS = {
    "html": ("tapdiff.analysis.report.html:render_html", True),
    "json": ("tapdiff.analysis.report.as_json:json_pieces", True),
    "junit": ("tapdiff.analysis.report.junit:render_junit", False),
    "markdown": ("tapdiff.analysis.report.markdown:render_markdown", False),
}


def pieces(kind: str, result: Result, *, content: bool | None = None) -> Iterable[str]:
    """Return a report's text in pieces, so that one that grows with the capture need not be in memory at once."""
    writer, by_default = _WRITERS[kind]
    text: Iterable[str] = resolve_name(writer)(result, content=by_default if content is None else content)
    return [text] if isinstance(text, str) else text
