"""The result as JUnit XML: a test case for each finding, which fails if the finding fails the run."""

import re
from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.escaping import one_line
from tapdiff.analysis.report.messages import calls_label, evidence_lines, severity_label, verdict
from tapdiff.analysis.report.sharing import for_report

# Jenkins and GitLab take [[ATTACHMENT|path]] in a test's output as an order to publish that file.
_DIRECTIVE = re.compile(r"\[(?=\[[A-Z]+\|)")


def render_junit(result: Result, *, content: bool = False) -> str:
    result = for_report(result, content=content)
    root = Element("testsuites", name="tapdiff")
    suite = SubElement(root, "testsuite", name=f"tapdiff {result.command}")
    named = Counter[str]()

    def case(name: str) -> Element:
        named[name] += 1  # CI systems merge cases of one name
        unique = name if named[name] == 1 else f"{name} ({named[name]})"
        return SubElement(suite, "testcase", classname=f"tapdiff.{result.command}", name=unique)

    if result.passed:  # a report with no cases counts as missing
        SubElement(case("verdict"), "system-out").text = _text(verdict(result), result.scope)
    for finding in result.findings:
        if result.fails(finding):
            body = SubElement(case(finding.rule), "failure", type=finding.severity, message=_text(finding.message))
        else:
            body = SubElement(case(finding.rule), "system-out")
        body.text = _details(finding, result)
    for finding in result.ignored:
        reason = f", since {finding.ignored_by}" if finding.ignored_by else ""
        SubElement(case(finding.rule), "skipped", message=_text(f"Ignored{reason}: {finding.message}"))
    for sentence in result.not_checked:
        SubElement(case("not-checked"), "skipped", message=_text(sentence))
    SubElement(suite, "system-out").text = _text(verdict(result), result.scope, *_measures(result))

    for name, path in {
        "tests": "testcase",
        "failures": "*/failure",
        "errors": "*/error",
        "skipped": "*/skipped",
    }.items():
        root.attrib[name] = suite.attrib[name] = str(len(suite.findall(path)))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _details(finding: Finding, result: Result) -> str:
    return _text(
        f"{severity_label(finding)}  {finding.rule}  {calls_label(finding, result)}".rstrip(),
        finding.message,
        *(f"  {line}" for line in evidence_lines(finding, result)),
        f"Fix ({finding.party}): {finding.hint}",
    )


def _measures(result: Result) -> list[str]:
    return [
        f"{measure.title}: {' -> '.join(map(measure.text, range(len(measure.values))))}"
        + (f" ({measure.note})" if measure.note else "")
        for measure in result.measures
    ]


def _text(*lines: str) -> str:
    """`one_line` spells out every character that XML forbids."""
    return _DIRECTIVE.sub("[ ", "\n".join(map(one_line, lines)))
