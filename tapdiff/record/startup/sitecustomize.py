"""Runs at the start of each Python process of a recorded or served command.

The modules of this folder run in the app's Python, which may be as old as 3.6; labels need 3.8. They import nothing of
tapdiff, and at the start little that Python has not loaded already. record/settings.py sets the variables they read.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _prefer_session_verify(sessions: "Any") -> None:
    """Give a session of `requests` its own `verify` back. It loses to REQUESTS_CA_BUNDLE, which the recorder sets."""
    merge = sessions.Session.merge_environment_settings

    def merge_environment_settings(
        self: "Any", url: str, proxies: object, stream: object, verify: object, cert: object
    ) -> object:
        return merge(self, url, proxies, stream, self.verify if verify is None else verify, cert)

    sessions.Session.merge_environment_settings = merge_environment_settings


def _install() -> None:
    import _tapdiff_hooks

    _tapdiff_hooks.install()
    if os.environ.get("TAPDIFF_ADDED_CA_BUNDLE"):
        for name in ("requests.sessions", "pip._vendor.requests.sessions"):
            _tapdiff_hooks.after_import(name, _prefer_session_verify)
    if sys.version_info >= (3, 8):  # noqa: UP036
        import _tapdiff_connections
        import _tapdiff_labels
        import _tapdiff_origin

        _tapdiff_origin.install()
        _tapdiff_labels.install()
        _tapdiff_connections.install()


def _run_hidden_sitecustomize() -> None:
    """Run the module that Python would have found in place of this one."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


try:
    _install()
finally:
    _run_hidden_sitecustomize()
