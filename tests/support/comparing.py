"""Compares runs given as lists of exchanges."""

from tapdiff.analysis.compare import compare
from tapdiff.analysis.findings.options import Options
from tests.support.traffic import capture_of


def compared(before, after, baseline=None, **options):
    before, after, baseline = (
        run and capture_of(*(run if isinstance(run, list) else [run])) for run in (before, after, baseline)
    )
    return compare(before, after, Options(**options), baseline)


def serious(result):
    """The errors and warnings that came with the change."""
    return {f.rule: f.severity for f in result.findings if f.severity != "note" and f.status in ("new", None)}


def verdict(before, after, baseline=None, **options):
    return serious(compared(before, after, baseline, **options))


def finding(result, rule):
    (found,) = (f for f in result.findings if f.rule == rule)
    return found


def shown(found):
    return [(evidence.path, evidence.value) for evidence in found.evidence]


def rules(result):
    return {finding.rule for finding in result.findings}


def numbers(result):
    return [(pair.before.number, pair.after.number) for pair in result.pairs]
