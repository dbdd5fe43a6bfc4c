"""Whether the model that answered is the one that was asked for."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tapdiff.analysis.gateway.grading.trace import Location, Route, Trace, intact
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.routes import address

_SNAPSHOT = re.compile(r"-(?:\d{4}-\d\d-\d\d|\d{4}|\d{8}|latest)$")
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")


def trace_model(route: Route) -> Iterator[Trace]:
    asked, forwarded = (wire.text(call.value("model")) for call in (route.source, route.target))
    deployment = _DEPLOYMENT.search(address(route.target.url).path)
    used = forwarded or (deployment and deployment[1]) or route.target.response.model
    if asked is None or (used is None and not route.target.answered):
        return
    if asked == used:
        yield intact("model", "model", "model")
        return
    spots = Location("model", asked), Location("model", used) if used else Location("model")
    trace = Trace("model", "model", "changed" if used else "dropped", *spots, name="model", public=True)
    if any(name and same_model(asked, name) for name in (used, route.target.response.model)):
        yield trace._replace(fate="translated", remark="another name for the same model")
    elif _is_public_model(asked):
        yield trace._replace(severity="warning", remark=f"{asked} is a provider's own name, not an alias")
    else:
        yield trace._replace(severity="note")


def same_model(one: str, another: str) -> bool:
    """Apart from a provider's prefix and a snapshot's date."""
    return _bare(one) == _bare(another)


def _bare(model: str) -> str:
    return _SNAPSHOT.sub("", model.rpartition("/")[2].lower())


@lru_cache(maxsize=1024)
def _is_public_model(model: str) -> bool:
    import genai_prices

    try:
        found = genai_prices.calc_price(genai_prices.Usage(input_tokens=0), _bare(model))
    except LookupError:
        return False
    return same_model(found.model.id, model)
