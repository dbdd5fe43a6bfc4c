"""The result as JUnit XML: a case for each test, or for each finding where the calls name no test."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tapdiff.analysis.findings.finding import Finding, Hit
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.escaping import one_line
from tapdiff.analysis.report.messages import (
    accept_command,
    call_sites_label,
    evidence_lines,
    reference_label,
    severity_label,
    verdict,
)
from tapdiff.analysis.report.sharing import for_report, shared_test

# Jenkins and GitLab take [[ATTACHMENT|path]] in a test's output as an order to publish that file.
_DIRECTIVE = re.compile(r"\[(?=\[[A-Z]+\|)")
_COUNTS = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}


def render_junit(result: Result, *, content: bool = False) -> str:
    result = for_report(result, content=content)
    root = Element("testsuites", name="tapdiff")
    suite = SubElement(root, "testsuite", name=f"tapdiff {result.command}")
    named = Counter[str]()

    def add_case(name: str, findings: Sequence[Finding] = ()) -> Element:
        named[name] += 1  # CI systems merge cases of one name
        unique = name if named[name] == 1 else f"{name} ({named[name]})"
        case = SubElement(suite, "testcase", classname=f"tapdiff.{result.command}", name=_text(unique))
        if failing := list(filter(result.fails, findings)):
            failure = SubElement(case, "failure", type=failing[0].severity, message=_text(failing[0].message))
            failure.text = _details(failing, result, content)
        if others := [finding for finding in findings if not result.fails(finding)]:
            SubElement(case, "system-out").text = _details(others, result, content)
        return case

    by_test = _by_test(result)
    for test, findings in by_test.items():
        add_case(test if content else shared_test(test), findings)
    skipped = [(one.rule, _ignored(one)) for one in result.ignored] + [("not-checked", s) for s in result.not_checked]
    remarks = [verdict(result), result.scope]
    if result.passed and not by_test:  # a report with no cases counts as missing
        SubElement(add_case("verdict"), "system-out").text = _text(*remarks)
    for finding in (finding for finding in result.findings if not finding.tests):
        if result.fails(finding) or not by_test:
            add_case(finding.rule, [finding])
        else:
            remarks.append(f"{severity_label(finding)} {finding.rule}: {finding.message}")
    for name, sentence in skipped:
        if by_test:
            remarks.append(f"{name}: {sentence}")
        else:
            SubElement(add_case(name), "skipped", message=_text(sentence))
    remarks += [f"Accepted {finding.rule}: {finding.accepted}" for finding in result.accepted]
    SubElement(suite, "system-out").text = _text(*remarks, *_measures(result))

    for name, path in _COUNTS.items():
        root.attrib[name] = suite.attrib[name] = str(len(suite.findall(path)))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _by_test(result: Result) -> dict[str, list[Finding]]:
    """Return each test's findings, with the message and the evidence of that test's own calls."""
    findings: dict[str, list[Finding]] = {test: [] for test in result.tests}
    for finding in result.findings:
        hits: dict[str | None, list[Hit]] = defaultdict(list)
        for hit in finding.hits:
            calls = defaultdict(list)
            for call in hit.subjects:
                calls[call.test].append(call)
            for test, own_calls in calls.items():
                hits[test].append(replace(hit, calls=tuple(own_calls)))
        for test in finding.tests:
            own = hits.get(test)  # a large run keeps only the first hits
            findings[test].append(replace(finding, hits=own, message=own[0].message) if own else finding)
    return findings


def _details(findings: Sequence[Finding], result: Result, content: bool) -> str:
    blocks = []
    for finding in findings:
        command = result.fails(finding) and accept_command([finding], result, content=content)
        lines = [
            f"{severity_label(finding)}  {finding.title}",
            finding.message,
            *(f"  {line}" for line in evidence_lines(finding, result)),
            call_sites_label(finding),
            f"Fix ({finding.party}): {finding.hint}",
            f"If it is meant: {command}" if command else "",
            reference_label(finding, result),
        ]
        blocks.append(_text(*filter(None, lines)))
    return "\n\n".join(blocks)


def _ignored(finding: Finding) -> str:
    return f"Ignored{finding.ignored_by and f', since {finding.ignored_by}'}: {finding.message}"


def _measures(result: Result) -> list[str]:
    return [
        f"{measure.title}: {' -> '.join(map(measure.text, range(len(measure.values))))}"
        + (f" ({measure.note})" if measure.note else "")
        for measure in result.measures
    ]


def _text(*lines: str) -> str:
    """`one_line` spells out every character that XML forbids."""
    return _DIRECTIVE.sub("[ ", "\n".join(map(one_line, lines)))
