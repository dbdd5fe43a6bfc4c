"""What a replay would do, said before it does it."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from rich.text import Text

from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.options import Price
from tapdiff.analysis.report.escaping import one_line
from tapdiff.replay.losses import Losses, numbered
from tapdiff.replay.plan import Plan
from tapdiff.replay.requests import PATHS, Outgoing
from tapdiff.tap.client import Target
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import TITLES

_CONTROLS = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def describe(
    plan: Plan, requests: Iterable[Outgoing], target: Target, own_prices: Mapping[str, Price]
) -> Iterator[str | Text]:
    losses = Losses()
    protocols = Counter[str]()
    for outgoing in requests:
        protocols[TITLES[outgoing.protocol]] += 1
        losses.add(outgoing.turn.call.number, outgoing.losses)
    key = f"with the key in {target.key_env}" if target.key_env else "with no key from the environment"
    yield Text(one_line(f"{counted(len(plan.turns), 'call')} to {target} on {listed(protocols)}, {key}"), "bold")
    yield _cost(plan, own_prices)
    if plan.beyond_limit:
        yield f"Beyond --limit: {counted(plan.beyond_limit, 'call')}."
    yield from (Text(one_line(line), "yellow") for line in skipped(plan))
    yield from losses.lines()


def skipped(plan: Plan) -> Iterator[str]:
    for reason, turns in plan.skipped.items():
        yield f"Skipped {numbered(turn.call.number for turn in turns)}: {reason}"


def as_json(outgoing: Outgoing) -> str:
    """One JSON document, in which captured text cannot steer a terminal."""
    document = {
        "call": outgoing.turn.call.number,
        "path": PATHS[outgoing.protocol],
        "body": wire.parse(outgoing.body),
        "losses": [loss._asdict() for loss in outgoing.losses],
    }
    text = json.dumps(document, indent=2, ensure_ascii=False)
    return _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


def _cost(plan: Plan, own_prices: Mapping[str, Price]) -> str:
    dollars, priced = plan.estimate(own_prices)
    if not priced:
        return "Estimated cost: unknown. No price is known for the model, or no usage was recorded."
    amount = f"${dollars:,.2f}" if dollars >= 0.01 or not dollars else "under $0.01"
    unknown = len(plan.turns) - priced
    rest = f", and unknown for {counted(unknown, 'more call')}" if unknown else ""
    return f"Estimated cost: {amount} at the recorded token counts{rest}."
