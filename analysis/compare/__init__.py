"""Two runs of an app, or two populations of its calls, held against each other."""

from analysis.compare.populations import CANARY_RULES, canary
from analysis.compare.rules import PAIR_RULES, RUN_RULES
from analysis.compare.totals import TOTAL_RULES
from analysis.compare.verdict import compare
from analysis.options import Options
from analysis.result import Result
from tap.errors import TapdiffError
from tap.store.capture import Capture

__all__ = ["RULES", "canary", "compare", "judge"]

RULES = [*PAIR_RULES.rules, *RUN_RULES.rules, *TOTAL_RULES.rules, *CANARY_RULES.rules]


def judge(
    before: Capture, after: Capture | None, options: Options, *, baseline: Capture | None, as_canary: bool
) -> Result:
    if as_canary and baseline:
        raise TapdiffError("a canary takes no baseline: its intervals already allow for noise")
    if as_canary:
        return canary(before, after, options)
    if after is None:
        raise TapdiffError("compare needs a second capture, or --canary to split one by protocol")
    return compare(before, after, options, baseline)
