"""The rules of `gateway`. Importing a family's module registers its rules."""

from tapdiff.analysis.gateway.rules import changes, coverage, delay, failures  # noqa: F401
from tapdiff.analysis.gateway.rules.registry import CALL_RULES, COVERAGE_RULES, EVIDENCE_RULES, REFUSAL_RULES

__all__ = ["CALL_RULES", "COVERAGE_RULES", "EVIDENCE_RULES", "REFUSAL_RULES"]
