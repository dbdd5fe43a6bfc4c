"""`tapdiff serve`: answers an app from a capture, with no model.

A request is reduced to its `CanonicalPrompt`: what a model would see, whatever the protocol, with the stored history
filled in by `storage`. `recording_index` looks that up by a series of hashes, from the exact prompt to ever looser
forms of it, and `matching` decides whether a candidate's answer still fits. `player` then writes the recorded answer in
the request's protocol, with any of the injected `faults`. Requests that cannot be written anew, such as embeddings, get
their recorded bytes from `verbatim`. Only `run` does I/O.
"""
