from tests.analysis.gateway.sides import HELLO, only, responses, serious, through
from tests.support.traffic import exchange, response


def retrieval(query="", text=HELLO):
    return exchange(f"/responses/resp_4711{query}", None, response(text, id="resp_4711"), method="GET")


def limited(remaining):
    return responses(wire={"response_headers": [("x-ratelimit-remaining-tokens", remaining)]})


def test_a_query_parameter_of_the_api_must_pass():
    asked = retrieval("?include[]=reasoning.encrypted_content&api-version=1")
    assert serious(through(asked, retrieval("?include%5B%5D=reasoning.encrypted_content"))) == []
    assert "include[]" in only(through(asked, retrieval()), "gateway-dropped-field")


def test_a_retrieved_answer_is_compared_too():
    only(through(retrieval(text="Hello."), retrieval()), "gateway-changed-output")


def test_rate_limits_may_be_replaced_but_not_removed():
    assert serious(through(limited("5"), limited("900"))) == []
    assert "x-ratelimit" in only(through(responses(), limited("900")), "gateway-dropped-output", "warning")
