"""Is this traffic right? `rules/` has the rules, `evaluate` runs them, and `verdict` makes the result."""

from tapdiff.analysis.check.evaluate import LiveCheck, evaluate_call, evaluate_traffic, findings_on
from tapdiff.analysis.check.verdict import api_calls, check

__all__ = ["LiveCheck", "api_calls", "check", "evaluate_call", "evaluate_traffic", "findings_on"]
