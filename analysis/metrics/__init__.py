"""Totals, prices and confidence intervals."""
