"""Live traffic into the raw log.

The addon (addon.py) only stamps what passes and hands it to an outbox (outbox.py). A process of its own (scribe.py)
decodes, redacts and writes it, so that neither that work nor a slow disk can hold up a stream.
"""
