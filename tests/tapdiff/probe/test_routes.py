import pytest

from tapdiff.probe.routes import MOST_GUESSES, other_base_paths
from tests.support import traffic
from tests.support.probed_server import PAGE, ProbedServer
from tests.support.probing import findings, probe, states, unusual


@pytest.mark.parametrize(
    ("served", "given"),
    [
        ("/v1", ""),
        ("/v1", "/v1/v1"),
        ("/v1", "/v1/responses"),
        ("/v1", "/v1/chat/completions"),
        ("", "/v1"),
        ("/api/v1", "/v1"),
        ("/team/v1", "/team"),
        ("/openai/v1", "/openai/deployments/scripted"),
    ],
)
def test_the_url_that_works_is_the_one_finding(tmp_path, served, given):
    with ProbedServer(prefix=served) as server:
        result = probe(server.origin + given, tmp_path)
    assert findings(result) == [("error", "wrong-base-url")]
    assert f"Use {server.base_url} as" in result.findings[0].hint
    assert set(states(result).values()) == {"rejected", "skipped"}


def test_azures_dated_version_is_left_off_its_v1_path(tmp_path):
    with ProbedServer(prefix="/openai/v1") as server:
        result = probe(f"{server.origin}/openai?api-version=2024-06-01", tmp_path)
    assert f"Use {server.base_url} as" in result.findings[0].hint


def test_a_web_page_at_the_wrong_path_is_no_answer(tmp_path):
    with ProbedServer(intercept=lambda seen: None if seen.path.startswith("/v1/") else (200, PAGE)) as server:
        assert findings(probe(server.origin, tmp_path)) == [("error", "wrong-base-url")]


def test_a_route_that_wants_a_key_is_found_but_not_said_to_work(tmp_path):
    locked = 401, traffic.api_error("No key.")
    with ProbedServer(intercept=lambda seen: locked if seen.path.startswith("/v1/") else None) as server:
        (finding,) = probe(server.origin, tmp_path).findings
    assert f"{server.base_url} has a route" in finding.message


def test_chat_alone_is_one_finding_and_chat_is_still_probed(tmp_path):
    with ProbedServer("no-route") as server:
        result = probe(server.base_url, tmp_path)
    assert findings(result) == [("error", "route-missing")]
    assert set(states(result).values()) == {"rejected", "skipped"}
    assert unusual(result, "Chat") == {}


def test_responses_alone_passes(tmp_path):
    with ProbedServer(chat=["no-route"]) as server:
        result = probe(server.base_url, tmp_path)
    assert ([finding.severity for finding in result.findings], unusual(result)) == (["note"], {})


def test_an_unknown_model_starts_no_search(tmp_path):
    with ProbedServer() as server:
        result = probe(server.base_url, tmp_path, model="absent")
    assert (findings(result), len(server.seen)) == ([("error", "model-not-found")], 2)


@pytest.mark.parametrize(
    "answer",
    [
        (400, traffic.api_error("No.")),
        (500, traffic.api_error("Oops.")),
        (200, traffic.completion("NONE")),
        (200, {"ok": True}),
        (200, PAGE),
        (200, traffic.response(status="failed", error={"code": "server_error", "message": "Oops."})),
    ],
)
def test_a_responses_route_that_is_of_no_use_is_one_error(tmp_path, answer):
    with ProbedServer(intercept=lambda seen: answer if seen.path.endswith("/responses") else None) as server:
        result = probe(server.base_url, tmp_path, "instructions")
    assert [finding.severity for finding in result.findings] == ["error"]
    assert states(result)["instructions"] == "skipped"


def test_a_route_that_answers_only_the_shortest_request_is_not_served(tmp_path):
    def refuse_long_input(seen):
        return (400, traffic.api_error("No.")) if len(str(seen.body.get("input"))) > 300 else None

    with ProbedServer(intercept=refuse_long_input) as server:
        result = probe(server.base_url, tmp_path, "instructions")
    assert (findings(result), states(result)["instructions"]) == ([("error", "responses-not-served")], "skipped")


@pytest.mark.parametrize("failure", [(200, None), (500, traffic.api_error("Oops."))])
def test_the_probes_use_streams_where_only_plain_calls_fail(tmp_path, failure):
    def fail_plain_calls(seen):
        return failure if "input" in seen.body and not seen.body.get("stream") else None

    with ProbedServer("drops-pdf", intercept=fail_plain_calls) as server:
        result = probe(server.base_url, tmp_path)
    assert unusual(result) == {"routes": "faulty", "pdf": "silently ignored"}
    assert [finding.severity for finding in result.findings] == ["error", "error"]
    assert "every probe used a stream" in result.not_checked[0]


def test_a_server_that_only_streams_is_probed_on_both_protocols(tmp_path):
    with ProbedServer("streams-only", chat=["streams-only"]) as server:
        result = probe(server.base_url, tmp_path)
    assert unusual(result) == unusual(result, "Chat") == {"routes": "rejected"}
    assert not result.passed
    replayed = [
        seen.body["input"][1]
        for seen in server.seen
        if seen.headers["x-tapdiff-probe"] == "encrypted-reasoning" and len(seen.body["input"]) > 1
    ]
    assert [item["encrypted_content"] for item in replayed] == ["gAAAA"]


def test_a_stream_in_answer_to_a_plain_call_is_one_error(tmp_path):
    with ProbedServer("always-streams") as server:
        result = probe(server.base_url, tmp_path, "instructions")
    assert ([finding.severity for finding in result.findings], unusual(result)) == (["error"], {"routes": "faulty"})


def test_an_older_chat_server_gets_max_tokens(tmp_path):
    with ProbedServer(chat=["old-limit-name"]) as server:
        result = probe(server.base_url, tmp_path, "output-limit")
    assert (findings(result), unusual(result, "Chat")) == ([], {})


@pytest.mark.parametrize("path", ["", "/v1", "/a/v1/v1/responses", "/x/openai/deployments/d"])
def test_guesses_are_few_and_new(path):
    guesses = other_base_paths(path)
    assert path not in guesses
    assert len(set(guesses)) == len(guesses) <= MOST_GUESSES
