"""`tapdiff view`: the HTML page, served from captures that may still be growing.

`following` reads the logs, `live_page` keeps the page's data up to date, `search` finds text in it, and `server`
answers the browser. Nothing here writes to a capture, or talks to a recorder.
"""
