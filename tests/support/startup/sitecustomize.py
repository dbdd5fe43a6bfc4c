"""Runs in each Python that a test starts. Searches for cycles take nearly half of a short app's time with an SDK."""

import atexit
import gc

gc.set_threshold(500_000)
atexit.register(gc.freeze)
