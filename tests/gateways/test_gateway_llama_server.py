"""`gateway` on a healthy nginx in front of the real llama-server, with a real model."""

from tests.gateways.both_sides import BothSides, gateway_report
from tests.support import traffic


def test_the_servers_faults_are_not_laid_at_the_gateway(start_nginx, llama_server, tmp_path):
    sides = BothSides(llama_server)
    ask = {"model": "small", "max_output_tokens": 16}
    answer_format = {"type": "json_schema", "name": "city", "schema": traffic.schema("city"), "strict": True}
    with sides.recorded(tmp_path, start_nginx(sides.behind).healthy) as client:
        question = {"input": "What is the capital of France?", "text": {"format": answer_format}}
        answer = client.responses.create(**ask | question | {"max_output_tokens": 200})
        client.responses.create(input="Write a long story about a lighthouse.", **ask)
        list(client.responses.create(input="Say hello.", stream=True, **ask))
    assert "Paris" in answer.output_text
    report = gateway_report(tmp_path)
    serious = [finding for finding in report["findings"] if finding["severity"] != "note"]
    assert {finding["at_fault"] for finding in serious} == {"provider"}
    for word in ("text.format", "max_output_tokens", "output_index"):
        assert any(word in finding["message"] for finding in serious), word
    assert report["passed"]
    assert len(report["pairs"]) == 3
