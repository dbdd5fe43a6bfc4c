"""What a call's tokens cost, from genai-prices' offline data or the team's own prices."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache

from tapdiff.analysis.findings.options import Price
from tapdiff.tap.model import Call, Usage
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.routes import address

_HOUR = 3600  # some prices go by the time of day
_MILLION = 1_000_000
_LATEST_TIME = 1e10  # seconds since the epoch, in the year 2286; a later time is a damaged one


def cost(call: Call, own_prices: Mapping[str, Price]) -> float | None:
    """Return US dollars, or None where the usage or the price is unknown, which is not free."""
    usage = call.response.usage
    if usage is None or usage.input is None or usage.output is None:
        return None
    tier = wire.text(call.response.echo.value("service_tier") if call.response.echo else call.value("service_tier"))
    models = tuple(dict.fromkeys(filter(None, (call.response.model, call.model))))
    hour = int(call.started_at // _HOUR) if call.started_at and 0 < call.started_at < _LATEST_TIME else None
    return estimate(usage, models, address(call.url).origin, own_prices, hour, tier)


def estimate(
    usage: Usage,
    models: tuple[str, ...],
    origin: str,
    own_prices: Mapping[str, Price],
    hour: int | None = None,
    tier: str | None = None,
) -> float | None:
    """Return the price of some tokens under the first of the models' names that has one."""
    inputs, outputs = max(usage.input or 0, 0), max(billed_output(usage) or 0, 0)
    cached = max(min(usage.cached or 0, inputs), 0)
    for pattern, price in own_prices.items():
        if any(fnmatchcase(model, pattern) for model in models):
            cached_rate = price.input if price.cached is None else price.cached
            return ((inputs - cached) * price.input + cached * cached_rate + outputs * price.output) / _MILLION
    written = max(min(usage.cache_write or 0, inputs - cached), 0)
    known = next(filter(None, (_listed(model, origin) for model in models)), None)
    return known and _listed_cost(*known, inputs, cached, written, outputs, hour, tier)


def billed_output(usage: Usage) -> int | None:
    """Return the output tokens with the reasoning, which some providers count beside them."""
    if (
        usage.reasoning
        and usage.output is not None
        and usage.total == (usage.input or 0) + usage.output + usage.reasoning
    ):
        return usage.output + usage.reasoning
    return usage.output


@lru_cache(maxsize=1024)
def _listed(model: str, origin: str) -> tuple[str, str] | None:
    """Return the provider and model in the price list. Behind a gateway, the model's name must say whose it is."""
    import genai_prices

    nothing = genai_prices.Usage(input_tokens=0)
    prefix, _, rest = model.partition("/")
    for name, place in ((model, {"provider_api_url": origin}), (model, {}), (rest, {"provider_id": prefix})):
        with suppress(LookupError):
            found = genai_prices.calc_price(nothing, name, **place)  # type: ignore[call-overload]
            return (found.provider.id, name) if name else None
    return None


@lru_cache(maxsize=1 << 14)
def _listed_cost(
    provider: str, model: str, inputs: int, cached: int, written: int, outputs: int, hour: int | None, tier: str | None
) -> float:
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=inputs, cache_read_tokens=cached, cache_write_tokens=written, output_tokens=outputs
    )
    when = None if hour is None else datetime.fromtimestamp(hour * _HOUR, UTC)
    context = {"service_tier": tier} if tier else None
    found = genai_prices.calc_price(
        usage, model, provider_id=provider, genai_request_timestamp=when, price_context=context
    )
    return float(found.total_price)
