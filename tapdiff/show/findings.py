"""The findings of each call, and how they are printed."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from rich.text import Text

from tapdiff.analysis.findings.finding import Finding, Status
from tapdiff.analysis.findings.formatting import clipped
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.terminal import SEVERITY_STYLES
from tapdiff.show.lines import Line, hanging, plain, spaced
from tapdiff.tap.model import Call

_INDENT = Text("  ")
_PLACE_LENGTH = 60
_STATUSES: dict[Status | None, str] = {"existing": "(also in BEFORE)", "fixed": "(fixed in AFTER)"}


def compared_findings_by_call(result: Result) -> dict[Call, list[Finding]]:
    """Return what `compare` reports on each call of either side, with that call's own message and evidence."""
    own: dict[Call, list[Finding]] = defaultdict(list)
    for finding in result.findings:
        first_hits = {call: hit for hit in reversed(finding.hits) for call in hit.subjects}
        for call, hit in first_hits.items():
            own[call].append(replace(finding, message=hit.message, hits=[hit]))
    return own


def call_number(call: Call) -> str:
    return f"#{call.number}"


def _title(finding: Finding) -> Text:
    status = _STATUSES.get(finding.status, "")
    return spaced((finding.severity, SEVERITY_STYLES[finding.severity]), (finding.rule, "bold"), (status, "dim"))


def finding_summary(finding: Finding) -> Text:
    """Return the severity, the rule and the message on one line."""
    return Text("  ").join([_title(finding), plain(finding.message)])


def finding_fix(finding: Finding) -> Text:
    return Text.assemble((f"Fix ({finding.party}): ", "green"), plain(finding.hint))


def finding_lines(finding: Finding, name_of: Callable[[Call], str]) -> Iterator[Line]:
    yield Line(_title(finding))
    yield Line(plain(finding.message), _INDENT)
    longest_name = max((len(name_of(one.call)) for one in finding.evidence), default=0)
    places = [
        spaced((name_of(one.call).ljust(longest_name), "dim"), (clipped(one.where, _PLACE_LENGTH), ""))
        for one in finding.evidence
    ]
    width = max((place.cell_len for place in places), default=0)
    for place, one in zip(places, finding.evidence, strict=True):
        place.pad_right(width - place.cell_len + 2)
        yield hanging(_INDENT + place, plain(one.shown))
    yield Line(finding_fix(finding), _INDENT)
