from tests.support.judging import Case, each, findings
from tests.support.traffic import api_error, chat_chunks, completion, exchange, on_chat, on_responses, response

HOST = "https://gateway.test"
AZURE = "https://shop.openai.azure.com"
PAGE = b"<html><head><title>Oops</title></head><body><center>nginx/1.22.1</center></body></html>"


def at(url, status=404, reply=None, asked="Hi", **request):
    return on_responses(
        asked, {"detail": "Not Found"} if reply is None else reply, {"url": url, "status": status}, **request
    )


def works(url=f"{HOST}/v1/responses", reply=None, **request):
    return at(url, 200, reply or response("Hello."), "Other question", **request)


def chat_works(base=f"{HOST}/v1"):
    return on_chat("Another question", completion("Hello."), {"url": f"{base}/chat/completions"})


def fails(verdict, words, *exchanges):
    return Case(verdict, words, list(exchanges), works())


def upgrade(status):
    return exchange("/responses", None, b"", method="GET", status=status, request_headers=[("Upgrade", "websocket")])


@each(
    fails("error path-doubled", "/v1/v1", at(f"{HOST}/v1/v1/responses")),
    fails("error path-doubled", "/chat/completions/responses", at(f"{HOST}/v1/chat/completions/responses")),
    fails("error base-path-wrong", "/v1/responses", at(f"{HOST}/responses")),
    fails("error base-path-wrong", "HTML|/v1/responses", at(f"{HOST}/responses", 200, PAGE)),
    fails("error base-path-wrong", "/api/v1/responses", chat_works(f"{HOST}/api/v1"), at(f"{HOST}/v1/responses")),
    fails("error route-missing", "404|/v1/chat/completions works", chat_works(), at(f"{HOST}/v1/responses")),
    fails("error route-missing", "nginx", chat_works(), at(f"{HOST}/v1/responses", 404, PAGE)),
    fails("error route-missing", "/responses", chat_works(HOST), at(f"{HOST}/responses", 405)),
    fails("error route-missing", "only some", works(), at(f"{HOST}/v1/responses")),
    fails("error route-missing", "seems", at(f"{HOST}/v1/responses")),
    fails(
        "error azure-path-wrong", "/deployments/", at(f"{AZURE}/openai/deployments/m/responses?api-version=2025-04-01")
    ),
    fails("error azure-path-wrong", "2024-10-21", at(f"{AZURE}/openai/responses?api-version=2024-10-21")),
    fails("error azure-path-wrong", "has none", at(f"{AZURE}/openai/responses")),
    fails("error azure-path-wrong", "no dated", at(f"{AZURE}/openai/v1/responses?api-version=2025-04-01")),
    fails("error azure-path-wrong", "begin with /openai", at(f"{AZURE}/v1/responses")),
    fails("error assistants-api-retired", "/v1/threads", exchange("/threads", {}, api_error(), status=404)),
    fails("warning assistants-api-retired", "Assistants", exchange("/threads", {}, {"id": "thread_1"})),
    fails("error proxy-page", "nginx|404", at(f"{HOST}/v1/responses", 404, PAGE)),
    fails("error proxy-page", "504|timeout", at(f"{HOST}/v1/responses", 504, PAGE)),
    fails("error redirected", "301|GET", at(f"{HOST}/v1/responses", 301, b"")),
    fails("warning redirected", "308", at(f"{HOST}/v1/responses", 308, b"")),
    fails("error not-an-answer", "HTML page|not an answer", at(f"{HOST}/v1/responses", 200, PAGE)),
    fails("error not-an-answer", "JSON with ok", at(f"{HOST}/v1/responses", 200, {"ok": True})),
    fails("error not-an-answer", "empty", at(f"{HOST}/v1/responses", 200, b"")),
    Case(
        "note not-an-answer",
        "recorder",
        on_responses("Hi", b"", {"ending": "unknown"}),
        on_responses("Hi", b"", {"gaps": ["response-body"]}),
    ),
    fails("error answer-in-other-protocol", "Chat Completions|choices", on_responses("Hi", completion("Hello."))),
    fails(
        "error answer-in-other-protocol",
        "choices|no response.completed",
        on_responses("Hi", chat_chunks(completion("Hello."))),
    ),
    fails("error answer-in-other-protocol", "output", on_chat("Hi", response("Hello."))),
    fails("error not-an-answer", "data: prefix twice", on_chat("Hi", b"data: data: {}\n\n", stream=True)),
    fails("error not-an-answer", "without the data: prefix", on_chat("Hi", b"{}\n{}\n", stream=True)),
    fails("error not-an-answer", "blank line", on_chat("Hi", b"data: {}\ndata: {}\n", stream=True)),
    fails("error base-path-wrong", "/v1/responses", at(f"{HOST}/responses", 200, {"error": "Unexpected endpoint."})),
    fails(
        "error route-missing", "no route", chat_works(), at(f"{HOST}/v1/responses", 500, api_error("not implemented"))
    ),
    fails("error not-an-answer", "encoded twice", at(f"{HOST}/v1/responses", 200, '{"output": []}')),
    fails("error not-an-answer", "empty stream", on_chat("Hi", ["[DONE]"])),
    Case("warning websocket-refused", "405|WebSocket", [upgrade(405), works()], [upgrade(101), works()]),
    fails("note websocket-refused", "426", upgrade(426), works()),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_a_fall_back_to_chat_is_no_error():
    fall_back = on_chat("Hi", completion("Hello."), {"url": f"{HOST}/v1/chat/completions"})
    missing = at(f"{HOST}/v1/responses")
    missing.order = fall_back.order - 1
    [finding] = findings(missing, fall_back)
    assert (finding.rule, finding.severity) == ("route-missing", "warning")
    assert "fell back to Chat" in finding.message


def test_a_pasted_404_has_no_path_to_go_by():
    [finding] = findings(exchange("", None, {"error": "Not Found"}, url="", status=404))
    assert (finding.rule, len(finding.calls)) == ("route-missing", 1)
