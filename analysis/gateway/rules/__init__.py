"""The rules of `gateway`. Importing a family's module registers its rules."""

from tapdiff.analysis.gateway.rules import changes, coverage, delay, failures  # noqa: F401
