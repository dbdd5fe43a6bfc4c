"""Running the views of `tapdiff show`."""
