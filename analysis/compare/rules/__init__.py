"""The rules of `compare`. Importing a family's module registers its rules."""

from tapdiff.analysis.compare.rules import (
    answer_values,
    answers,
    attachments,
    coverage,
    history,
    judged_answers,
    new_faults,
    parameters,
    system_prompt,
    tokens,
    tool_results,
    tools,
)
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, RUN_RULES

__all__ = [
    "PAIR_RULES",
    "RUN_RULES",
    "answer_values",
    "answers",
    "attachments",
    "coverage",
    "history",
    "judged_answers",
    "new_faults",
    "parameters",
    "system_prompt",
    "tokens",
    "tool_results",
    "tools",
]
