"""`probe` on the real llama-server, with a real and very weak model."""

from tests.support.probing import probe, states


def test_the_servers_faults_are_found_and_the_models_weakness_is_none(llama_server, tmp_path):
    result = probe(llama_server, tmp_path, model="model.gguf", max_tokens=100, timeout=600)
    errors = {
        finding.cause if finding.rule.startswith("capability") else finding.rule: finding.calls
        for finding in result.findings
        if finding.severity == "error"
    }
    # It refuses an image for a text model with a 500, on both protocols.
    assert {call.status for call in errors.pop("image")} == {500}
    assert errors.keys() == {"output-limit", "structured-output", "chaining", "event-field-missing"}
    assert {call.protocol for calls in errors.values() for call in calls} == {"responses"}
    on_chat, on_responses = states(result, "Chat"), states(result)
    for name, state in {
        "streaming": "faulty",
        "output-limit": "faulty",
        "structured-output": "silently ignored",
    }.items():
        assert (on_chat[name], on_responses[name]) == ("works", state)
    # Whether so small a model repeats a code word depends on the word.
    for name in ("instructions", "stateless-replay"):
        assert {on_chat[name], on_responses[name]} <= {"works", "inconclusive"}
