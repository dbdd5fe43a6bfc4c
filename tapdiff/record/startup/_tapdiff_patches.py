"""Installs the patches that this version of Python can run. It runs on 3.6, so its annotations are quoted."""

import os
import sys

import _tapdiff_hooks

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


def install() -> None:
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
