"""Wording that the reports and `show` share."""

import shlex
from collections.abc import Iterable

import msgspec

from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.findings.formatting import clipped, counted, listed
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.escaping import one_line
from tapdiff.analysis.report.sharing import shared_test
from tapdiff.tap.protocols import wire

_LONGEST_INLINE_JSON = 72
_STATUS_LABELS = {"existing": "already there", "fixed": "fixed"}
_PLACE_LENGTH = 80
_MOST_EVIDENCE = 12
_MOST_NAMED = 3  # calls, tests or call sites; the JSON report has them all
REASON_PLACEHOLDER = "WHY"
_JUDGED = "answer-judged-"


def severity_label(finding: Finding) -> str:
    """Return its severity, or its status if it did not come with the change."""
    return _STATUS_LABELS.get(finding.status or "", finding.severity)


def verdict(result: Result) -> str:
    return f"{'PASS' if result.passed else 'FAIL'}: {result.tally}"


def is_prominent(finding: Finding, result: Result) -> bool:
    """Return whether a finding asks for action: it fails the run, or is a warning that came with the change."""
    return result.fails(finding) or severity_label(finding) in ("error", "warning")


def tests_of(finding: Finding, *, content: bool) -> list[str]:
    return finding.tests if content else sorted(set(map(shared_test, finding.tests)))


def tests_label(finding: Finding, *, content: bool) -> str:
    """Return such as "Tests: test_a.py::test_one and test_a.py::test_two". Empty if its calls name no test."""
    tests = tests_of(finding, content=content)
    return f"Test{'s' * (len(tests) > 1)}: {listed(tests, _MOST_NAMED)}" if tests else ""


def call_sites_label(finding: Finding) -> str:
    return f"Called from: {listed(sites, _MOST_NAMED)}" if (sites := finding.call_sites) else ""


def reference_label(finding: Finding, result: Result) -> str:
    """Return what `explain`, `accept` and `show` take: the rule, the id and the calls."""
    return " · ".join(filter(None, [finding.rule, finding.id and f"id {finding.id}", calls_label(finding, result)]))


def accept_command(findings: Iterable[Finding], result: Result, *, content: bool) -> str:
    """Return the shell command that accepts these findings. Empty if none of them can be accepted."""
    if not (acceptable := [finding for finding in findings if finding.is_acceptable]):
        return ""
    names = [f"./{name}" if (name := side.capture.name).startswith("-") else name for side in result.sides]
    words = ["tapdiff", "accept", *names, *dict.fromkeys(one.id for one in acceptable), *result.accept_options]
    if any(finding.rule.startswith(_JUDGED) for finding in acceptable):  # a judge's arguments may hold a key
        words.append(f"--judge={shlex.join(result.options.judge) if content else 'COMMAND'}")
    return one_line(shlex.join([*words, "--reason", REASON_PLACEHOLDER]))


def calls_label(finding: Finding, result: Result) -> str:
    """Return words such as "3 calls: after #2, #4 and #6". Empty for a finding about no call."""
    if not (calls := finding.calls):
        return ""
    side, count = result.side_of(calls[0]), finding.call_count
    named = calls[: _MOST_NAMED + (count == _MOST_NAMED + 1)]
    rest = (f"#{call.number}" if result.side_of(call) is side else result.name_of(call) for call in named[1:])
    more = [f"{count - len(named):,} more"] if count > len(named) else []
    return f"{counted(count, 'call')}: {listed([result.name_of(calls[0]), *rest, *more])}"


def ignored_label(finding: Finding) -> str:
    """Return what follows an ignored finding's rule, such as "(2 calls: ignore-fields covers seed)"."""
    calls = counted(finding.call_count, "call") if finding.calls else "the whole run"
    return f"({calls}: {finding.ignored_by})" if finding.ignored_by else f"({calls})"


def evidence_lines(finding: Finding, result: Result) -> list[str]:
    """Return the call, the place and the value of each piece of evidence, in aligned columns."""
    rows = [
        (result.name_of(one.call), one_line(clipped(one.where, _PLACE_LENGTH)), one_line(one.shown))
        for one in finding.evidence[:_MOST_EVIDENCE]
    ]
    names, places = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    lines = [f"{name:{names}}  {place:{places}}  {value}" for name, place, value in rows]
    more = len(finding.evidence) - len(rows)
    return [*lines, f"and {more:,} more"] if more else lines


def readable_json(text: str) -> str:
    """Return a JSON object or array with its escapes undone, indented unless it is short. Other text stays as it is."""
    if text.lstrip()[:1] not in ("{", "[") or (value := wire.parse(text)) is wire.NOT_JSON:
        return text
    compact = wire.to_json(value)
    return msgspec.json.format(compact, indent=2 if len(compact) > _LONGEST_INLINE_JSON else 0)
