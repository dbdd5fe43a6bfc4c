"""`tapdiff view`: the HTML page, served from captures that may still be growing.

`following` reads the logs, `checking` runs the command on them, and `live_page` puts the results into a `turn_list`.
`search` finds text in that, and `server` answers the browser. Nothing here writes to a capture, or talks to a recorder.
"""
