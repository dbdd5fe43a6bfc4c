"""What `tapdiff replay` does around its plan: the preview, the sending, and the new capture."""
