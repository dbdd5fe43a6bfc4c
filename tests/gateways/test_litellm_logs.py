"""The request logs of the real LiteLLM, set beside a recording of the same calls. The model is scripted."""

import time

import httpx2
import openai
import pytest

from tapdiff.sources import open_source
from tests.gateways import servers
from tests.gateways.both_sides import STORY, scripted_provider, serious
from tests.support import traffic
from tests.support.cli import reported
from tests.support.recording import recording

LOGS = ("standard.jsonl", "spend.jsonl")
_LOGGING_SECONDS = 60  # LiteLLM logs a call after it has answered


@pytest.fixture(scope="module")
def logged(start_litellm, tmp_path_factory):
    """`logged(calls, count)` runs `calls(client)`, and gives the recording and the folder with both logs."""
    logs = tmp_path_factory.mktemp("logs")
    with scripted_provider() as provider:
        url = start_litellm(provider.base_url, traffic.MODEL, logs)

        def run(calls, count):
            capture = tmp_path_factory.mktemp("recorded") / "capture"
            for name in LOGS:
                (logs / name).write_text("")
            with recording(capture, "--upstream", url) as recorder:
                access = {"base_url": recorder.settings["OPENAI_BASE_URL"], "api_key": servers.LITELLM_KEY}
                with openai.OpenAI(**access, max_retries=0, http_client=httpx2.Client(trust_env=False)) as client:
                    calls(client)
            deadline = time.monotonic() + _LOGGING_SECONDS
            while (logs / LOGS[0]).read_text().count("\n") < count and time.monotonic() < deadline:
                time.sleep(0.1)
            return capture, logs

        yield run


def healthy_calls(client):
    shared = {"model": "passed", "extra_headers": {"x-tenant": "north"}}
    messages = [traffic.system("Be brief."), traffic.user("Where is order 7?")]
    tools = [traffic.chat_tool("get_order")]
    client.chat.completions.create(**shared, messages=messages, tools=tools, temperature=0.2, metadata={"a": "b"})
    client.responses.create(**shared, instructions="Be kind.", input="Tell me a story.")


@pytest.mark.parametrize("log", LOGS)
def test_a_log_says_what_the_wire_says(logged, log):
    capture, logs = logged(healthy_calls, 2)
    report = reported("compare", capture, logs / log)
    assert len(report["pairs"]) == 2
    assert [found["rule"] for found in report["findings"] if found["status"] != "existing"] == []
    assert "0 of 2 answers differ" in report["scope"]
    assert report["measures"]["input_tokens"]["values"] == [40, 40]
    assert all(("x-tenant", "north") in call.request_headers for call in open_source(logs / log).calls)


@pytest.mark.parametrize("log", LOGS)
def test_a_stream_reads_as_its_final_answer(logged, log):
    _, logs = logged(lambda client: list(client.responses.create(model="passed", input="Hi", stream=True)), 1)
    assert [call.response.output_text for call in open_source(logs / log).calls] == [STORY]
    assert serious(reported("check", logs / log)) == set()


def test_a_spend_log_links_a_chain_and_keeps_a_translated_call(logged):
    def calls(client):
        first = client.responses.create(model="passed", input="Hi", instructions="Be brief.")
        client.responses.create(model="passed", input="Go on.", previous_response_id=first.id)
        client.responses.create(model="to-chat", input="Hello", instructions="Be kind.", store=False)

    _, logs = logged(calls, 3)
    assert "instructions-stopped" in serious(reported("check", logs / "spend.jsonl"))
    translated = open_source(logs / "spend.jsonl").calls[-1]
    assert (translated.protocol, translated.request.items[0].text) == ("responses", "Be kind.")
    assert translated.response.output_text == STORY
    assert open_source(logs / "standard.jsonl").calls[-1].gaps == ("request-body",)  # it lacks the instructions


def test_a_failure_and_a_shortened_prompt(logged):
    def calls(client):
        client.chat.completions.create(model="passed", messages=[traffic.user("word " * 1000)])
        with pytest.raises(openai.InternalServerError):
            client.chat.completions.create(model="claude", messages=[traffic.user("overloaded")])

    _, logs = logged(calls, 2)
    assert [(call.status, call.gaps) for call in open_source(logs / "standard.jsonl").calls] == [(200, ()), (500, ())]
    assert open_source(logs / "spend.jsonl").calls[0].gaps == ("request-body",)
