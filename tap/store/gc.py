"""How often the garbage collector searches for cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_PER_COLLECTION = 2000


@contextmanager
def frequent_collections() -> Iterator[None]:
    """For work that makes garbage for as long as it runs, and must not pause. Older objects are not searched."""
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def no_collections() -> Iterator[None]:
    """Millions of new objects that all stay alive would set off collections that find nothing."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
