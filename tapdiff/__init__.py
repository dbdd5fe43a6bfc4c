"""Record an app's calls to a model API, and find what went wrong, even when the HTTP status was 200."""

from importlib import import_module

from tapdiff.tap.errors import TapdiffError

TYPE_CHECKING = False  # `typing` takes long to import, and the command cannot yet take Ctrl-C quietly
if TYPE_CHECKING:
    from tapdiff.api import Capture, Finding, Report, check, compare, gateway, load

__all__ = ["Capture", "Finding", "Report", "TapdiffError", "check", "compare", "gateway", "load"]


def __getattr__(name: str) -> object:
    """The API brings in pandas, which the command line must not wait for."""
    if name in __all__:
        return getattr(import_module("tapdiff.api"), name)
    raise AttributeError(f"module 'tapdiff' has no attribute {name!r}")
