"""Calls linked into turns and conversations, and their content in one form for every protocol."""
