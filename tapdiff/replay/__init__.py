"""`tapdiff replay`: sends a capture's calls again, as they were or translated, into a new capture.

`plan` chooses the turns that can be sent safely: it skips those with tools that act, and those that need something
that only the recorded server stores. `requests` writes each turn's request with its whole recorded history, so that a
different answer to one turn does not affect the next. `preview` says what will be sent and what it may cost. Only `run`
sends and prints. `rewriting` holds what `serve` needs too: restoring calls from the log, and reporting what a
translation lost.
"""
