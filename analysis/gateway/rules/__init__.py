"""Judging a gateway. Importing a family's module registers its rules."""

from tapdiff.analysis.gateway.rules import answers, coverage, delay, failures, requests  # noqa: F401
from tapdiff.analysis.gateway.rules.registry import COVERAGE_RULES, CROSSING_RULES, EVIDENCE_RULES, REFUSAL_RULES

__all__ = ["COVERAGE_RULES", "CROSSING_RULES", "EVIDENCE_RULES", "REFUSAL_RULES", "RULES"]

RULES = [*CROSSING_RULES.rules, *REFUSAL_RULES.rules, *COVERAGE_RULES.rules, *EVIDENCE_RULES.rules]
