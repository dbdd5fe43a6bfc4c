"""What `tapdiff record` does around the recorder: the app's settings, its process, and the terminal.

`run.record(plan)` is the way in, for `tapdiff serve` too.
"""
