"""What a call's tokens cost, from genai-prices' offline data or the team's own prices."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache
from operator import mul
from typing import TYPE_CHECKING, NamedTuple

from tapdiff.analysis.findings.options import Price
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call, Usage
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.routes import address

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_TEXT_COUNTS = 5  # the first of `_Tokens`
_HOUR = 3600  # some prices go by the time of day
_MILLION = 1_000_000
# Families whose weights are not published, so that their maker is paid whichever gateway the call went through.
# A tag after a colon, or a file's name, marks a local model that only borrows such a name.
_CLOSED_MODEL = re.compile(r"(?:ft:.*|(?:gpt-(?!oss)|chatgpt|codex|o\d|claude|gemini|grok)[^:]*)(?<!\.gguf)", re.I)


class _Listing(NamedTuple):
    """An entry of the price list."""

    provider: str
    model: str


class _Tokens(NamedTuple):
    """The counts that have prices of their own, under genai-prices' names. The first two include the others."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cache_write_1h_tokens: int = 0
    input_audio_tokens: int = 0
    cache_audio_read_tokens: int = 0
    output_audio_tokens: int = 0


def cost(call: Call, own_prices: Mapping[str, Price]) -> float | None:
    """Return US dollars, or None where the usage or the price is unknown, which is not free."""
    usage = call.response.usage
    if usage is None or usage.input is None or usage.output is None:
        return None
    models = tuple(dict.fromkeys(filter(None, (call.response.model, call.model))))
    for pattern, price in own_prices.items():
        if any(fnmatchcase(model, pattern) for model in models):
            return _own_cost(_tokens(usage), price)
    if not models or not (listing := _listing(call, models)):
        return None
    hour = int(started.timestamp() // _HOUR) if (started := call.start_time) else None
    return _listed_cost(listing, _tokens(usage), hour, _served_tier(call, usage))


def billed_output(usage: Usage) -> int | None:
    """Return the output tokens with the reasoning, which some providers count beside them."""
    if (
        usage.reasoning
        and usage.output is not None
        and usage.total == (usage.input or 0) + usage.output + usage.reasoning
    ):
        return usage.output + usage.reasoning
    return usage.output


def _tokens(usage: Usage) -> _Tokens:
    """Return the counts, with no part larger than the whole, whatever the server reported."""

    def within(count: object, whole: int) -> int:
        return max(min(wire.integer(count) or 0, whole), 0)

    inputs, outputs = max(usage.input or 0, 0), max(billed_output(usage) or 0, 0)
    cached = within(usage.cached, inputs)
    written = within(usage.cache_write, inputs - cached)
    if not (details := wire.fields_of(usage.extra)):
        return _Tokens(inputs, outputs, cached, written)
    written_for_an_hour = within(wire.mapping(details.get("cache_creation")).get("ephemeral_1h_input_tokens"), written)
    audio_in = within(_audio(details, "prompt_tokens_details", "input_tokens_details", "promptTokensDetails"), inputs)
    audio_in = min(audio_in, inputs - written)
    # Where audio and cached tokens add up to more than the input, some audio was cached.
    cached_audio = max(_audio(details, "cacheTokensDetails"), audio_in + cached + written - inputs)
    audio_out = _audio(details, "completion_tokens_details", "output_tokens_details", "candidatesTokensDetails")
    return _Tokens(
        inputs,
        outputs,
        cached,
        written,
        written_for_an_hour,
        audio_in,
        within(cached_audio, min(audio_in, cached)),
        within(audio_out, outputs),
    )


def _audio(details: wire.Object, *groups: str) -> int:
    """Return the audio tokens in a usage object's group, which is OpenAI's object or Gemini's list by modality."""
    for group in filter(None, map(details.get, groups)):
        by_modality = (one for one in map(wire.mapping, wire.sequence(group)) if one.get("modality") == "AUDIO")
        count = wire.mapping(group).get("audio_tokens") or next(by_modality, {}).get("tokenCount")
        return wire.integer(count) or 0
    return 0


def _served_tier(call: Call, usage: Usage) -> str | None:
    """Return the tier that the response names. A project's default, or a full tier, can overrule the request."""
    response = call.response
    tier = response.echo.value("service_tier") if response.echo else None
    for extra in (response.extra, usage.extra):
        tier = tier or wire.fields_of(extra).get("service_tier")
    return wire.text(tier or call.value("service_tier"))


def _own_cost(tokens: _Tokens, price: Price) -> float:
    cached, cached_rate = tokens.cache_read_tokens, price.input if price.cached is None else price.cached
    uncached = tokens.input_tokens - cached
    return (uncached * price.input + cached * cached_rate + tokens.output_tokens * price.output) / _MILLION


def _listing(call: Call, models: tuple[str, ...]) -> _Listing | None:
    """Return the host's own price for the model, or else the price that the answering model's name implies."""
    origin, path, _ = address(call.url)
    url = origin + path if call.generates else origin + path.rpartition("/")[0]  # a poll's id would defeat the cache
    at_host = next(filter(None, (_at_host(model, url) for model in models)), None)
    return at_host or (None if _is_local_server(call) else _by_name(models[0]))


def _is_local_server(call: Call) -> bool:
    """llama.cpp answers under any name that it is asked for, and Ollama under any alias."""
    return header(call.response_headers, "server") == "llama.cpp" or '"fp_ollama"' in (call.response.extra or "")


@lru_cache(maxsize=1024)
def _at_host(model: str, url: str) -> _Listing | None:
    """A router's path says which provider serves the call."""
    return _look_up(model, provider_api_url=url)


@lru_cache(maxsize=1024)
def _by_name(model: str) -> _Listing | None:
    """Behind an unknown host, a model with open weights may well run locally, unless its prefix names a paid host."""
    from genai_prices import data_snapshot

    prefix, _, rest = model.partition("/")
    host = data_snapshot.find_provider_by_id(data_snapshot.get_snapshot().providers, prefix) if rest else None
    # A provider that can be told from a model's name makes models, and its name is their prefix on a local server too.
    if host and (host.model_match is None or _CLOSED_MODEL.fullmatch(rest)):
        return _look_up(rest, provider_id=host.id)
    name = model.rpartition("/")[2] if host else model
    return _look_up(name) if _CLOSED_MODEL.fullmatch(name) else None


def _look_up(model: str, **place: str) -> _Listing | None:
    import genai_prices

    with suppress(LookupError):
        found = genai_prices.calc_price(genai_prices.Usage(input_tokens=0), model, **place)  # type: ignore[call-overload]
        return _Listing(found.provider.id, model)
    return None


def _listed_cost(listing: _Listing, tokens: _Tokens, hour: int | None, tier: str | None) -> float:
    """genai-prices takes longer for a call than all the rules together, so it is asked only for the rates."""
    if tokens.input_audio_tokens or tokens.output_audio_tokens:
        return float(_calculation(listing, tokens, hour, tier).total_price)
    band = max([start for start in _band_starts(listing, hour, tier) if start <= tokens.input_tokens])
    fixed, *rates = _rates(listing, band, hour, tier)
    return float(fixed + sum(map(mul, rates, tokens)))


@lru_cache(maxsize=1024)
def _band_starts(listing: _Listing, hour: int | None, tier: str | None) -> set[int]:
    """Return the numbers of input tokens from which other rates apply. They then apply to all of a call's tokens."""
    prices = vars(_calculation(listing, _Tokens(0, 0, 0, 0), hour, tier).model_price).values()
    return {0, *(step.start + 1 for price in prices for step in getattr(price, "tiers", ()))}


@lru_cache(maxsize=1024)
def _rates(listing: _Listing, band: int, hour: int | None, tier: str | None) -> list[Decimal]:
    """Return the price of a call, and then what one more of each count in `_Tokens` adds, up to those of audio."""
    base = _Tokens(band + 3, 0, 0, 1)  # each count can grow by one, and stay within the count that includes it
    probes = [
        base._replace(**{name: count + 1}) for name, count in zip(base._fields, base[:_TEXT_COUNTS], strict=False)
    ]
    at_base, *at_probes = (_calculation(listing, tokens, hour, tier).total_price for tokens in (base, *probes))
    rates = [price - at_base for price in at_probes]
    return [at_base - sum(map(mul, rates, base)), *rates]


def _calculation(listing: _Listing, tokens: _Tokens, hour: int | None, tier: str | None) -> "PriceCalculation":
    import genai_prices

    counts = {name: count for name, count in tokens._asdict().items() if count}
    if tokens.input_audio_tokens:  # genai-prices does not guess how two parts of the input overlap
        counts |= {"cache_audio_read_tokens": tokens.cache_audio_read_tokens, "cache_audio_write_tokens": 0}
    return genai_prices.calc_price(
        genai_prices.Usage(**{"input_tokens": 0} | counts),
        listing.model,
        provider_id=listing.provider,
        genai_request_timestamp=None if hour is None else datetime.fromtimestamp(hour * _HOUR, UTC),
        price_context={"service_tier": tier} if tier else None,
    )
