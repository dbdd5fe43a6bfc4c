"""The caches that hold parts of calls. They are sized for a whole capture, so each batch of a large one clears them."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, cast

_caches: list[Any] = []


def capture_cache[Function: Callable[..., object]](maxsize: int) -> Callable[[Function], Function]:
    """Like `lru_cache`, for a module's function whose arguments or results come from a capture."""

    def decorate(function: Function) -> Function:
        _caches.append(cached := lru_cache(maxsize)(function))
        return cast("Function", cached)

    return decorate


def clear_capture_caches() -> None:
    for cache in _caches:
        cache.cache_clear()
