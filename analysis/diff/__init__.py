"""The one diff under every command: two calls in, typed changes out, with no severity and no prose.

It is total. Settings, tools, items, parts and a response's fields are all walked, and what it has no special
knowledge of is compared as JSON. Each difference is then either a `Change`, or one of the equivalences that are
written down in equivalence.py. It knows protocols only through their adapters' descriptions.
"""

from tapdiff.analysis.diff.calls import RequestDiff, ResponseDiff, diff_requests, diff_responses
from tapdiff.analysis.diff.change import Change, ChangeKind, Diff, Location, Reason, Row, Topic
from tapdiff.analysis.diff.equivalence import DEFAULT, Equivalence, Same
from tapdiff.analysis.diff.items import diff_item, diff_items
from tapdiff.analysis.diff.paths import IgnoredFields
from tapdiff.analysis.diff.settings import diff_settings
from tapdiff.analysis.diff.tools import diff_tools

__all__ = [
    "DEFAULT",
    "Change",
    "ChangeKind",
    "Diff",
    "Equivalence",
    "IgnoredFields",
    "Location",
    "Reason",
    "RequestDiff",
    "ResponseDiff",
    "Row",
    "Same",
    "Topic",
    "diff_item",
    "diff_items",
    "diff_requests",
    "diff_responses",
    "diff_settings",
    "diff_tools",
]
