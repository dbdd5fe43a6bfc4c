"""Judging a gateway. Importing a family's module registers its rules."""

from analysis.gateway.rules import gateway_answers, gateway_coverage, gateway_delay, gateway_failures, gateway_requests
from analysis.gateway.rules.books import COVERAGE_RULES, CROSSING_RULES, EVIDENCE_RULES, REFUSAL_RULES

__all__ = ["COVERAGE_RULES", "CROSSING_RULES", "EVIDENCE_RULES", "REFUSAL_RULES", "RULES"]

FAMILIES = (gateway_requests, gateway_answers, gateway_failures, gateway_delay, gateway_coverage)
RULES = [*CROSSING_RULES.rules, *REFUSAL_RULES.rules, *COVERAGE_RULES.rules, *EVIDENCE_RULES.rules]
