"""Wording that the reports and `show` share."""

import msgspec

from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.escaping import clipped, one_line
from tapdiff.tap.protocols import wire

_LONGEST_INLINE_JSON = 72
_STATUS_LABELS = {"existing": "already there", "fixed": "fixed"}
_PLACE_LENGTH = 80
_MOST_EVIDENCE = 12


def severity_label(finding: Finding) -> str:
    """Return its severity, or its status if it did not come with the change."""
    return _STATUS_LABELS.get(finding.status or "", finding.severity)


def verdict(result: Result) -> str:
    return f"{'PASS' if result.passed else 'FAIL'}: {result.tally}"


def calls_label(finding: Finding, result: Result) -> str:
    """Return words such as "3 calls: after #2, #4 and #6". Empty for a finding about no call."""
    calls = finding.calls
    if not calls:
        return ""
    side = result.side_of(calls[0])
    rest = (f"#{call.number}" if result.side_of(call) is side else result.name_of(call) for call in calls[1:])
    return f"{counted(len(calls), 'call')}: {listed([result.name_of(calls[0]), *rest])}"


def ignored_label(finding: Finding) -> str:
    """Return what follows an ignored finding's rule, such as "(2 calls: ignore-fields covers seed)"."""
    calls = counted(len(finding.calls), "call") if finding.calls else "the whole run"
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
