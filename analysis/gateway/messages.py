"""Fates as hits: one sentence for the first, and the names of all the others."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tapdiff.analysis.findings.finding import ABSENT, Evidence, Finding, Hit, Place, Severity
from tapdiff.analysis.findings.formatting import listed
from tapdiff.analysis.gateway.grading.trace import LOST, WAY_BACK, Trace
from tapdiff.analysis.gateway.rules.registry import Case

_MOST_SHOWN = 4  # fates with evidence, in one hit
_MOST_NAMED = 200


@dataclass(frozen=True, slots=True)
class NamingHit(Hit):
    names: tuple[str, ...] = ()  # what it is about; its message names the first


def by_field(trace: Trace) -> str:
    """Each field whose loss is an error has a finding of its own. Lesser losses share one."""
    return trace.field if trace.severity == "error" else ""


def by_fate(trace: Trace) -> str:
    return f"{trace.fate} {(trace.topic == 'input' and trace.group) or trace.field}"


def hits(case: Case, traces: Iterable[Trace], cause: Callable[[Trace], str] = by_fate) -> Iterator[Hit]:
    groups: dict[tuple[str, Severity | None], list[Trace]] = defaultdict(list)
    for trace in traces:
        groups[cause(trace), trace.severity].append(trace)
    for (key, severity), group in groups.items():
        shown = tuple([one for trace in group[:_MOST_SHOWN] for one in evidence(case, trace)])
        names = tuple([_name(trace) for trace in group])
        yield NamingHit(sentence(group[0]), shown, key, severity, calls=(case.proxied.client,), names=names)


def name_everything(findings: Iterable[Finding]) -> None:
    """A finding has its first hit's words, which must not hide the other fields, tools and files."""
    for finding in findings:
        names = dict.fromkeys(name for hit in finding.hits if isinstance(hit, NamingHit) for name in hit.names)
        if others := list(names)[1:]:
            finding.message += f" The same goes for {listed(others, most=_MOST_NAMED)}."


def evidence(case: Case, trace: Trace) -> Iterator[Evidence]:
    back = trace.topic in WAY_BACK
    place: Place = "response" if back else "request"
    calls = (case.said, case.told) if back else (case.proxied.client, case.proxied.forwarded)
    for call, spot in zip(calls, (trace.source, trace.target), strict=True):
        if spot:
            yield Evidence(call, place, spot.path, spot.value, public=trace.public)
    if trace.fate == "echoed" and trace.source:
        yield Evidence(case.proxied.client, "response", trace.source.path, trace.source.value, public=trace.public)


def sentence(trace: Trace) -> str:
    source, target = trace.source, trace.target
    label = trace.label
    elsewhere = target.path if source and target and target.path != source.path else None
    side = "the client's answer" if trace.topic in WAY_BACK else "the upstream request"
    if trace.fate == "added":
        value = f" ({target.value})" if target and trace.public and not trace.subject else ""
        text = f"The gateway added {target.path if target and not trace.subject else label}{value} to {side}"
    elif trace.fate in LOST:
        value = f" ({source.value})" if source and trace.public and not trace.subject else ""
        lacks = f", so {side} has no {elsewhere or trace.path}" if elsewhere or not source else f" from {side}"
        lacks = lacks if source or not target else f": {side} has no {target.path}"
        echo = ", yet its response echoes it as if it had been applied" if trace.fate == "echoed" else ""
        text = f"The gateway dropped {label}{value}{lacks}{echo}"
    else:
        shown = source and target and trace.public and source.value != target.value
        values = f" from {_spoken(source.value)} to {_spoken(target.value)}" if source and target and shown else ""
        text = f"The gateway changed {label}{values}" + (f" ({elsewhere} in {side})" if elsewhere else "")
    return f"{text}. {trace.remark[0].upper()}{trace.remark[1:]}." if _opens(trace.remark) else _joined(text, trace)


def _opens(remark: str) -> bool:
    """A remark that starts with a field's or model's name must keep its case."""
    return remark.partition(" ")[0] in (
        "it",
        "its",
        "the",
        "a",
        "an",
        "no",
        "one",
        "that",
        "parallel",
        "Chat",
        "Responses",
    )


def _joined(text: str, trace: Trace) -> str:
    return f"{text}: {trace.remark}." if trace.remark else f"{text}."


def _spoken(value: str) -> str:
    return "omitted" if value == ABSENT else value if len(value) <= 80 else f"{value[:79]}…"


def _name(trace: Trace) -> str:
    if trace.topic == "model" and trace.source and trace.target:
        return f"{trace.source.value} (to {trace.target.value})"
    name = trace.label if trace.fate != "added" or trace.subject or not trace.target else trace.target.path
    return f"{name} ({trace.remark})" if trace.remark.endswith("no form for it") else name
