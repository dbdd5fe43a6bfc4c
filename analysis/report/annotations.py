"""The result as GitHub Actions' workflow commands, which put each finding on the line of code that made the call."""

import posixpath
import secrets
from collections.abc import Iterator

from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.escaping import one_line
from tapdiff.analysis.report.messages import accept_command, is_prominent, tests_label
from tapdiff.analysis.report.sharing import for_report

_MOST_SITES = 10  # GitHub shows no more errors than this for one step


def annotations(result: Result, folder: str = "", *, content: bool = False) -> Iterator[str]:
    """Yield one line for each call site of each error or warning. `folder` is the working folder in the repository."""
    result = for_report(result, content=content)
    for finding in (finding for finding in result.findings if is_prominent(finding, result)):
        lines = [finding.message, tests_label(finding, content=content), f"Fix: {finding.hint}"]
        if command := accept_command([finding], result, content=content):
            lines.append(f"If it is meant: {command}")
        message = _data("\n".join(one_line(line) for line in lines if line))
        for site in finding.call_sites[:_MOST_SITES] or [""]:
            path, _, line = site.rpartition(":")
            place = {"file": posixpath.normpath(posixpath.join(folder, path)), "line": line} if line.isdecimal() else {}
            values = place | {"title": f"{finding.title} ({finding.rule})"}
            properties = ",".join(f"{name}={_property(value)}" for name, value in values.items())
            yield f"::{'error' if result.fails(finding) else 'warning'} {properties}::{message}"


def commands_off_and_on() -> tuple[str, str]:
    """Return the lines between which the runner takes nothing for a command, such as a prompt that holds `::error`."""
    token = secrets.token_hex(16)
    return f"::stop-commands::{token}", f"::{token}::"


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(one_line(text)).replace(":", "%3A").replace(",", "%2C")
