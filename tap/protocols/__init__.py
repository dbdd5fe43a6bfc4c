"""Readers from each wire protocol into the neutral model, and writers back. They do no I/O.

A protocol is a package here with an `adapter` module: `base` says what it provides, and `registry` finds it. The
modules at this level import no protocol. `read` is the entry point for reading, and `write` for writing.
"""
