"""Runs at the start of each Python process of a recorded command, to undo one side effect of the recorder's CA.

`requests` trusts the CA only through REQUESTS_CA_BUNDLE, and prefers that variable to a session's own `verify`. Where
the recorder has introduced the variable, this gives the session its choice back. It runs in the app's Python, of any
version, so it imports nothing of tapdiff.
"""

import os
import sys
from importlib import import_module
from importlib.util import find_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


def _prefer_session_verify(session_class: "Any") -> None:
    merge = session_class.merge_environment_settings

    def merge_environment_settings(
        self: "Any", url: str, proxies: object, stream: object, verify: object, cert: object
    ) -> object:
        return merge(self, url, proxies, stream, self.verify if verify is None else verify, cert)

    session_class.merge_environment_settings = merge_environment_settings


class _RequestsFinder:
    """Waits for the app to import `requests`, so that one which does not use it pays nothing."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name not in ("requests.sessions", "pip._vendor.requests.sessions") or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._searching = False
        if spec and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def exec_module(module: "Any") -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve many modules
                    _prefer_session_verify(module.Session)

            spec.loader.exec_module = exec_module
        return spec  # type: ignore[no-any-return]


def _run_hidden_sitecustomize() -> None:
    """Run the module that Python would have found in place of this one."""
    folder = os.path.dirname(__file__)  # noqa: PTH120 - pathlib is slow to import
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    this = sys.modules.pop(__name__)
    try:
        if find_spec(__name__):
            import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


sys.meta_path.insert(0, _RequestsFinder())
_run_hidden_sitecustomize()
