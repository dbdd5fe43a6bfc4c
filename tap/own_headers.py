"""Headers that tapdiff's own commands leave for each other."""

REPLAY_HEADER = "x-tapdiff-replay-of"  # on a request of `replay`: the id of the call that it repeats
SERVED_HEADER = "x-tapdiff-recorded-call"  # on an answer of `serve`: the call that it comes from
