"""The `tapdiff` command. It loads nothing until it can take Ctrl-C quietly."""

import gc

# Imports and most commands keep nearly all that they make, so Python's frequent searches for cycles would be in vain.
_OBJECTS_PER_COLLECTION = 200_000


def main() -> None:
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        from tapdiff.cli.interruption import Interruption

        interruption = Interruption()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    try:
        with interruption:
            from tapdiff.cli.app import run
        run(interruption)
    except KeyboardInterrupt:
        raise SystemExit(interruption.status) from None
    finally:
        gc.freeze()  # or Python searches every module and result for cycles, several times, as it exits
