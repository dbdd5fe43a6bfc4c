"""Runs at the start of each Python process of a recorded or served command.

The modules of this folder run in the app's Python. Patches need 3.6 and labels 3.8, but even Python 2 must be able to
run this file. They import nothing of tapdiff, and at the start little that Python has not loaded already.
record/settings.py sets the variables they read.
"""

import os
import sys

try:
    if sys.version_info >= (3, 6):  # noqa: UP036
        import _tapdiff_patches

        _tapdiff_patches.install()
finally:
    # Run the module that Python would have found in place of this one.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    _this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if __name__ not in (getattr(error, "name", None) or str(error)).split():  # Python 2 has only the message
            raise
    finally:
        sys.modules.setdefault(__name__, _this)
