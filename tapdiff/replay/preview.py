"""What a replay will send, what it skips and what it may cost."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import msgspec
from msgspec.structs import replace
from rich.text import Text

from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.options import Price
from tapdiff.analysis.metrics.prices import cost
from tapdiff.analysis.report.escaping import one_line, printable_json
from tapdiff.replay.plan import ReplayPlan
from tapdiff.replay.requests import ReplayRequest
from tapdiff.replay.rewriting import LossReport, call_numbers
from tapdiff.tap.client import Target
from tapdiff.tap.protocols import wire


def summary(
    plan: ReplayPlan, requests: Iterable[ReplayRequest], target: Target, own_prices: Mapping[str, Price]
) -> Iterator[str | Text]:
    losses = LossReport()
    protocols = Counter[str]()
    for request in requests:
        protocols[request.adapter.title] += 1
        losses.add(request.turn.call.number, request.losses)
    heading = f"{counted(len(plan.turns), 'call')} to {target} on {listed(protocols)}, with {target.key_source}"
    yield Text(one_line(heading), "bold")
    yield _cost_line(plan, own_prices)
    if plan.beyond_limit:
        yield f"Not sent because of --limit: {counted(plan.beyond_limit, 'call')}."
    yield from (Text(one_line(line), "yellow") for line in skipped(plan))
    yield from losses.lines()


def skipped(plan: ReplayPlan) -> Iterator[str]:
    for reason, turns in plan.skipped.items():
        yield f"Skipped {call_numbers(turn.call.number for turn in turns)}: {reason}"


def as_json(request: ReplayRequest) -> str:
    """Return one JSON document, in which captured text cannot steer a terminal."""
    document = {
        "call": request.turn.call.number,
        "path": request.path,
        "body": wire.parse(request.body),
        "losses": [loss._asdict() for loss in request.losses],
    }
    return printable_json(msgspec.json.format(wire.to_json(document)))


def estimated_costs(plan: ReplayPlan, own_prices: Mapping[str, Price]) -> Iterator[float]:
    """Yield the cost of each call that can be priced: its recorded tokens, uncached, as the target first sees them."""
    for turn in plan.turns:
        call, response = turn.call, turn.response
        request, usage = call.request_or_empty, response.usage and replace(response.usage, cached=0)
        if model := plan.options.model:
            others = [setting for setting in request.settings if setting.name != "model"]
            request, response = replace(request, settings=tuple(others)), replace(response, model=model)
        url = plan.options.base_url.partition("?")[0].rstrip("/") + plan.options.adapter_for(turn).endpoint
        replayed = replace(call, url=url, started_at=None, request=request, response=replace(response, usage=usage))
        if (dollars := cost(replayed, own_prices)) is not None:
            yield dollars


def _cost_line(plan: ReplayPlan, own_prices: Mapping[str, Price]) -> str:
    costs = list(estimated_costs(plan, own_prices))
    dollars, priced = sum(costs), len(costs)
    if not priced:
        return "Estimated cost: unknown. No price is known for the model, or no usage was recorded."
    amount = f"${dollars:,.2f}" if dollars >= 0.01 or not dollars else "under $0.01"
    unknown = len(plan.turns) - priced
    rest = f", and unknown for {counted(unknown, 'more call')}" if unknown else ""
    return f"Estimated cost: {amount} at the recorded token counts{rest}."
