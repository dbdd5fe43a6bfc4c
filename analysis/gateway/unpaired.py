"""Calls that are on one side only, and why."""

from dataclasses import dataclass, field

from tapdiff.analysis.gateway.fingerprint import read_clues
from tapdiff.analysis.gateway.pairing import Pairing
from tapdiff.analysis.gateway.proxied_call import broke, hung_up
from tapdiff.tap.model import Call


@dataclass
class Coverage:
    """How much of the client's side is accounted for."""

    paired: int
    least: float  # the share that must be
    upstream_only: list[Call]
    refused: list[Call] = field(default_factory=list)
    served: list[tuple[Call, Call | None]] = field(default_factory=list)  # each with the call whose answer it repeats
    misserved: list[tuple[Call, Call]] = field(default_factory=list)  # with the answer to another question
    unexplained: list[Call] = field(default_factory=list)


def account_for(pairing: Pairing, least: float) -> Coverage:
    coverage = Coverage(len(pairing.proxied_calls), least, pairing.upstream_only)
    forwarded = [proxied.client for proxied in pairing.proxied_calls] if pairing.client_only else []
    by_content = {_content(call): call for call in forwarded if call.answered}
    by_id = {call.response.id: call for call in forwarded if call.response.id and call.generates}
    for call in pairing.client_only:
        original = by_id.get(call.response.id or "") if call.generates else None
        if broke(call):
            coverage.refused.append(call)
        elif original and _request(original) != _request(call) and _answer(original) == _answer(call):
            coverage.misserved.append((call, original))
        elif (original := by_content.get(_content(call))) or _says_cached(call) or not call.generates or hung_up(call):
            coverage.served.append((call, original))
        else:
            coverage.unexplained.append(call)
    return coverage


def _answer(call: Call) -> int | None:
    return read_clues(call).answer


def _content(call: Call) -> tuple[int | None, int | None]:
    clues = read_clues(call)
    return clues.question, clues.answer


def _request(call: Call) -> object:
    clues = read_clues(call)
    tools = call.request and [tool.label for tool in call.request.tools]
    return clues.question, clues.system, tools, call.value("output_format"), call.value("previous_response_id")


def _says_cached(call: Call) -> bool:
    return any("cache" in name.lower() and "hit" in value.lower() for name, value in call.response_headers)
