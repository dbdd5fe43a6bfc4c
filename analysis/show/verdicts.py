"""What `check` says of each call."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from rich.text import Text

from analysis.findings import Finding, Hit, Rule, gather, worst_first
from analysis.report.terminal import SEVERITY_STYLES
from analysis.show.lines import Line, plain, spaced
from tap.model import Call

_INDENT = Text("  ")


def findings_by_call(hits: Iterable[tuple[Rule, Hit]], ignore: Container[str]) -> dict[Call, list[Finding]]:
    """Gathered for each call apart, so that a finding's words and evidence are that call's own."""
    own: dict[Call, list[tuple[Rule, Hit]]] = defaultdict(list)
    for rule, hit in hits:
        for call in hit.subjects if rule.name not in ignore else ():
            own[call].append((rule, hit))
    return {call: worst_first(gather(its_hits)) for call, its_hits in own.items()}


def finding_title(finding: Finding) -> Text:
    return spaced((finding.severity, SEVERITY_STYLES[finding.severity]), (finding.rule, "bold"))


def finding_lines(finding: Finding) -> Iterator[Line]:
    yield Line(finding_title(finding))
    yield Line(plain(finding.message), _INDENT)
    for one in finding.evidence:
        yield Line(spaced((f"#{one.call.number}", "dim"), (one.where, ""), (one.shown(content=True), "")), _INDENT)
    yield Line(Text.assemble((f"Fix ({finding.party}): ", "green"), plain(finding.hint)), _INDENT)
