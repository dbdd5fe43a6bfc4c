"""The views of `tapdiff show`. Each yields lines, and prints nothing."""
