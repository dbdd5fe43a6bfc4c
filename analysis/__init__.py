"""Calls into findings and reports."""
