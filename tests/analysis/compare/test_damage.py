"""No request or answer is so odd that a comparison cannot be made and reported."""

import json
from itertools import product

import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tapdiff.analysis.compare import canary, compare
from tapdiff.analysis.findings.options import Options, Thresholds
from tests.support import traffic as t
from tests.support.damage import damaged, torn
from tests.support.scripts import ORDER, play

FORMAT = {"name": "order", "schema": t.schema("id", note="string"), "strict": True}
IMAGE = "data:image/png;base64,AAAA"
OPTIONS = Options(thresholds=Thresholds(cost=0.1, input_tokens=0.1))


def with_everything(body, reply, n):
    body |= {"model": "gpt-4o", "metadata": {"tapdiff_pair": "a"}, "service_tier": "flex", "temperature": 0}
    if "messages" in body:
        body |= {"n": 2, "max_tokens": 9, "response_format": {"type": "json_schema", "json_schema": FORMAT}}
        body |= {"tool_choice": {"type": "function", "function": {"name": "find"}}, "web_search_options": {}}
        body["messages"][1]["content"] = [{"type": "image_url", "image_url": {"url": IMAGE, "detail": "low"}}]
    else:
        body |= {"max_output_tokens": 16, "text": {"format": {"type": "json_schema", **FORMAT}}}
        body |= {
            "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "find"}]}
        }
        body["tools"][0]["strict"] = True


HEALTHY = [
    (play(ORDER[:3], style, edit, stream=stream), stream)
    for style, edit, stream in product(["chat", "replayed", "chained"], [None, with_everything], [False, True])
]


@st.composite
def runs(draw):
    healthy, stream = HEALTHY[draw(st.integers(0, len(HEALTHY) - 1))]
    run = list(healthy)
    for n, exchange in enumerate(healthy):
        request = json.dumps(draw(damaged(json.loads(exchange.request_body)))).encode()
        answer = exchange.response_body
        answer = draw(torn(answer)) if stream else json.dumps(draw(damaged(json.loads(answer)))).encode()
        bodies = {"request_body": request, "response_body": answer}
        run[n] = msgspec.structs.replace(exchange, **bodies, piece_sizes=[len(answer)], piece_times_us=[1000])
    return t.capture_of(*run)


@settings(max_examples=80, suppress_health_check=list(HealthCheck))
@given(runs(), runs())
def test_damaged_runs_are_judged(before, after):
    for result in (compare(before, after, OPTIONS), canary(before, after, OPTIONS)):
        assert all(finding.message and finding.hint for finding in result.findings)
        assert all(result.name_of(shown.call) for finding in result.findings for shown in finding.evidence)
        assert {table.key for table in result.tables} & {"checklist", "canary"}
