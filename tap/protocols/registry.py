"""The protocols that tapdiff reads. Each package here with an `adapter` module is one."""

import pkgutil
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter

from tapdiff.tap import protocols
from tapdiff.tap.model import Call, Protocol
from tapdiff.tap.protocols.base import Adapter


@cache
def _by_name() -> dict[Protocol, Adapter]:
    packages = pkgutil.iter_modules(protocols.__path__, f"{protocols.__name__}.")
    modules = sorted(f"{package.name}.adapter" for package in packages if package.ispkg)
    found: list[Adapter] = [import_module(module).ADAPTER for module in modules if find_spec(module)]
    return {one.name: one for one in sorted(found, key=attrgetter("rank"))}


def adapters() -> tuple[Adapter, ...]:
    """Return every adapter, by rank."""
    return tuple(_by_name().values())


def adapter(name: Protocol) -> Adapter:
    return _by_name()[name]


def protocols_of(vendor: str) -> tuple[Protocol, ...]:
    return tuple([one.name for one in adapters() if one.vendor == vendor])


def any_api() -> str:
    """Return the names of the APIs that tapdiff reads, as in "A, B or C"."""
    *others, last = (one.full_title for one in adapters())
    return f"{', '.join(others)} or {last}"


def request_adapter(call: Call) -> Adapter:
    """Return the adapter of a call's request. The call must have a protocol, as every turn's call has."""
    if call.protocol is None:
        raise ValueError(f"call #{call.number} belongs to no known protocol")
    return adapter(call.protocol)


def response_adapter(call: Call) -> Adapter:
    """Return the adapter that the answer is written in, which a faulty gateway may not match to the request's."""
    return adapter(call.response.protocol) if call.response.protocol else request_adapter(call)
