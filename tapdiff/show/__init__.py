"""`tapdiff show`. command.py parses the options, and viewer.py reads and prints. The views only yield lines."""
