"""What the probes send, and how they handle a server that is busy or failing."""

import threading
from collections import Counter

import pytest

from tapdiff.probe.probe_run import ProbeRun, choose
from tapdiff.probe.run import PROBE_HEADER
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import header
from tapdiff.tap.protocols.registry import adapter
from tests.support import traffic
from tests.support.pages import PageData
from tests.support.probed_server import MODEL, ProbedServer
from tests.support.probing import findings, probe, states, unusual
from tests.support.results import render

BUSY = 429, traffic.api_error("Slow down.", code="rate_limit_exceeded"), ("retry-after", "0")


def names(**choice):
    return [each.name for each in choose(**choice)]


def test_only_brings_what_a_probe_needs_and_skip_takes_what_needs_it():
    assert names(only=["streamed-tools,pdf"]) == ["streaming", "tools", "streamed-tools", "pdf"]
    assert names(only=["routes"]) == []
    assert set(names()) - set(names(skip=["tools"])) == {
        "tools",
        "tool-choice",
        "tool-strict",
        "parallel-tools",
        "streamed-tools",
    }


@pytest.mark.parametrize("faults", [(), ("constant-usage", "drops-system", "drops-pdf", "drops-tool", "hides-cut-off")])
def test_no_probe_sends_more_than_it_announces(tmp_path, faults):
    with ProbedServer(*faults) as server:
        probe(server.base_url, tmp_path)
    sent = Counter((seen.headers["x-tapdiff-probe"], "/chat/" in seen.path) for seen in server.seen)
    assert not [each.name for each in choose() if max(sent[each.name, True], sent[each.name, False]) > each.requests]
    assert len(server.seen) <= ProbeRun(choose(), MODEL, 1000, None).most_requests


def test_a_rate_limit_is_waited_out(tmp_path):
    refusals = iter([None, BUSY, BUSY])
    with ProbedServer(intercept=lambda seen: next(refusals, None)) as server:
        result = probe(server.base_url, tmp_path, "instructions")
    assert (result.passed, unusual(result), unusual(result, "Chat")) == (True, {}, {})


def test_a_server_that_stops_answering_is_left_alone(tmp_path):
    with ProbedServer(intercept=lambda seen: BUSY if len(server.seen) > 4 else None) as server:
        result = probe(server.base_url, tmp_path)
    assert findings(result) == [("error", "rate-limited")]
    assert set(unusual(result).values()) == {"inconclusive", "skipped"}
    assert len(server.seen) <= 14


def test_a_timeout_is_reported_and_proves_nothing_about_the_capability(tmp_path):
    over = threading.Event()

    def stall(seen):
        if "instructions" in seen.body:
            over.wait(120)

    with ProbedServer(intercept=stall) as server:
        result = probe(server.base_url, tmp_path, "instructions", timeout=2)
        over.set()
    assert (result.passed, states(result)["instructions"]) == (False, "inconclusive")


def test_a_model_that_is_still_writing_at_the_timeout_is_no_fault(tmp_path):
    def ramble(seen):
        server.pace = 0.02 if seen.body.get("stream") else 0
        return (200, traffic.response_events(traffic.response("word " * 2000))) if server.pace else None

    with ProbedServer(chat=["no-route"], intercept=ramble) as server:
        result = probe(server.base_url, tmp_path, "streaming", timeout=2)
    assert (result.passed, states(result)["streaming"]) == (True, "inconclusive")
    assert "--timeout" in result.tables[0].rows[-1][-1].text


def test_a_missing_key_is_named(tmp_path):
    with (
        ProbedServer(intercept=lambda seen: (401, traffic.api_error("No key."))) as server,
        pytest.raises(TapdiffError, match="--key-env"),
    ):
        probe(server.base_url, tmp_path)
    assert len(server.seen) == 2


def test_a_redirect_to_another_origin_is_a_finding_and_is_not_followed(tmp_path):
    with ProbedServer() as elsewhere:
        moved = lambda seen: (307, {}, ("location", elsewhere.origin + seen.path))  # noqa: E731
        with ProbedServer(intercept=moved) as server:
            result = probe(server.base_url, tmp_path)
    assert ([finding.severity for finding in result.findings], elsewhere.seen) == (["error"], [])


def test_all_that_a_server_stored_despite_store_false_is_deleted(tmp_path):
    with ProbedServer("stores-all") as server:
        result = probe(server.base_url, tmp_path)
    assert (server.stored, result.tables[0].note) == ({}, "")


def test_what_cannot_be_deleted_is_reported(tmp_path):
    with ProbedServer("no-retrieval") as server:
        result = probe(server.base_url, tmp_path, "chaining")
    assert findings(result) == []
    assert "did not delete 1 response" in result.tables[0].note


def test_an_id_of_the_servers_choosing_stays_one_path_segment(tmp_path):
    odd = 200, traffic.response("NONE", id="../files/x?y", store=True)
    with ProbedServer(intercept=lambda seen: odd if seen.path == "/v1/responses" else None) as server:
        probe(server.base_url, tmp_path, "routes")
    assert [seen.path for seen in server.seen if seen.method == "DELETE"] == ["/v1/responses/%2E%2E%2Ffiles%2Fx%3Fy"]


@pytest.mark.parametrize("content", [True, False])
def test_each_probe_is_a_turn_of_the_page_named_for_its_capability_and_protocol(tmp_path, content):
    with ProbedServer() as server:
        result = probe(server.base_url, tmp_path)
    turns = PageData(render("html", result, content=content)).turns
    titles = {number: turn["title"] for turn in turns for number in turn["calls"][0]}
    probes = {call: header(call.request_headers, PROBE_HEADER) for call in result.sides[0].capture.calls}
    expected = {
        call.number: f"{name}, {adapter(call.protocol).title}" for call, name in probes.items() if name != "clean-up"
    }
    assert {number: titles[number] for number in expected} == expected
