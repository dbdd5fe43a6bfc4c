"""Compares two runs of an app, or two populations of its calls."""

from tapdiff.analysis.batches import Input
from tapdiff.analysis.compare.acceptance import with_acceptance
from tapdiff.analysis.compare.populations import canary
from tapdiff.analysis.compare.verdict import compare
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Result
from tapdiff.tap.errors import TapdiffError

__all__ = ["canary", "compare", "compare_captures"]


def compare_captures(
    before: Input,
    after: Input | None,
    options: Options,
    *,
    baseline: Input | None,
    as_canary: bool,
) -> Result:
    if as_canary and baseline is not None:
        raise TapdiffError("--canary cannot be used with --baseline: its confidence intervals already allow for noise")
    if as_canary and options.judge:
        raise TapdiffError("--judge needs pairs of answers to the same question, and a canary has none")
    if as_canary:
        return canary(before, after, options)
    if after is None:
        raise TapdiffError(
            "compare needs a second capture, or --canary to compare the two protocols within one capture"
        )
    return with_acceptance(compare(before, after, options, baseline))
