"""Changes a library once the app imports it, so that an app which does not use the library pays nothing.

This module also runs on Python 3.6, so its annotations are quoted.
"""

import sys

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

__tracebackhide__ = True  # pytest leaves this module's frames out of its reports

_CO_COROUTINE = 0x80  # as in `inspect`, which is slow to import

_waiting: "dict[str, list[Callable[[Any], object]]]" = {}


def attempt(__function: "Callable[..., Any]", *args: object, **kwargs: object) -> "Any":
    """Return a function's result, or None if it fails. A library that has changed must cost a label, never the app."""
    try:
        return __function(*args, **kwargs)
    except Exception:
        return None


def after_import(name: str, patch: "Callable[[Any], object]") -> None:
    """Call `patch` with a module whenever that has been imported, and now if it already was."""
    _waiting.setdefault(name, []).append(patch)
    if name in sys.modules:
        attempt(patch, sys.modules[name])


def before_call(owner: "Any", name: str, prepare: "Callable[..., tuple[Any, ...] | None]") -> None:
    """Pass the arguments of each call of `owner.name` to `prepare` first. It may return other positional ones."""
    from functools import wraps

    original = getattr(owner, name)

    def call(*args: object, **kwargs: object) -> "Any":
        return original(*attempt(prepare, *args, **kwargs) or args, **kwargs)

    async def call_async(*args: object, **kwargs: object) -> "Any":
        return await call(*args, **kwargs)

    is_async = original.__code__.co_flags & _CO_COROUTINE
    setattr(owner, name, wraps(original)(call_async if is_async else call))


def _patch_loaded_modules(loader: "Any") -> None:
    """Apply the waiting patches to each module that a loader runs. One loader may serve many modules."""
    execute = loader.exec_module
    if getattr(execute, "applies_patches", False):
        return

    def exec_module(*args: object) -> None:  # `loader` may be a class, whose instance then comes first
        execute(*args)
        for patch in _waiting.get(getattr(args[-1], "__name__", ""), ()):
            attempt(patch, args[-1])

    exec_module.applies_patches = True  # type: ignore[attr-defined]
    loader.exec_module = exec_module


class _Finder:
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _waiting or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                attempt(_patch_loaded_modules, spec.loader)
                return spec
        return None


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    # pytest puts its own finder first, and loads the packages of its plugins, such as anyio, by itself.
    after_import("_pytest.assertion.rewrite", lambda module: _patch_loaded_modules(module.AssertionRewritingHook))
