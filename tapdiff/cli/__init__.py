"""The `tapdiff` command. It loads nothing until it can take Ctrl-C quietly."""

import gc


def main() -> None:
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
