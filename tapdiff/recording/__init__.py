"""What `tapdiff record` does around the recorder: the app's settings, its process, and the terminal.

To record in front of a server of one's own, as `tapdiff serve` does, call `tapdiff.recording.run.record_in_front_of`.
"""
