"""Hypothesis strategies for requests and answers as they are on the wire."""

from hypothesis import settings
from hypothesis import strategies as st

from tests.support import traffic as t

SEEDED = settings(max_examples=60)
PICTURE = "data:image/png;base64,iVBORw0KGgo="
PDF = "data:application/pdf;base64,JVBERi0="

texts = st.text(st.sampled_from('ab 1\n"\\é漢😀\u2028'), min_size=1, max_size=30).map("a{}".format)
names = st.sampled_from(["get_order", "track"])
arguments = st.sampled_from(['{"id":"7"}', '{ "id": "é 😀, and a long way on" }'])
schemas = st.sampled_from([t.schema("id"), t.schema("id", note="string")])


def some(required=None, **optional):
    return st.fixed_dictionaries({key: st.just(value) for key, value in (required or {}).items()}, optional=optional)


def one_of(*values):
    return st.sampled_from(values)


def _flattened(lists):
    return [one for several in lists for one in several]


_SHARED = {
    "temperature": one_of(0, 0.5, 1),
    "store": st.booleans(),
    "metadata": one_of({"team": "search"}),
    "parallel_tool_calls": st.booleans(),
    "service_tier": one_of("auto", "flex"),
    "stream": st.booleans(),
}
_FORMAT = {"name": "reply", "schema": t.schema("id"), "strict": True}

_chat_parts = st.one_of(
    texts.map(lambda text: {"type": "text", "text": text}),
    one_of(
        {"type": "image_url", "image_url": {"url": PICTURE, "detail": "low"}},
        {"type": "image_url", "image_url": {"url": "https://example.test/a.png"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF}},
        {"type": "file", "file": {"file_id": "file-1"}},
        {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "mp3"}},
    ),
)
_responses_parts = st.one_of(
    texts.map(lambda text: {"type": "input_text", "text": text}),
    one_of(
        {"type": "input_image", "image_url": PICTURE, "detail": "high"},
        {"type": "input_image", "file_id": "file-2", "detail": "auto"},
        {"type": "input_file", "filename": "a.pdf", "file_data": PDF},
        {"type": "input_file", "file_url": "https://example.test/a.pdf"},
    ),
)
_reasoning = one_of(
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAA"},
    {"type": "reasoning", "id": "rs_2", "summary": [{"type": "summary_text", "text": "I look it up first."}]},
)
_SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "q"}}
_CITED = {"url": "https://example.test/", "title": "A page", "start_index": 0, "end_index": 1}


@st.composite
def _chat_round(draw):
    question = t.user(draw(texts | st.lists(_chat_parts, min_size=1, max_size=3))) | draw(some(name=names))
    calls = draw(st.lists(st.builds(t.chat_call, names, arguments), max_size=2))
    if not calls:
        return [question, t.assistant(draw(texts))]
    results = [t.chat_output(call, draw(texts)) for call in calls]
    return [question, t.assistant(draw(st.none() | texts)) | {"tool_calls": calls}, *results]


@st.composite
def _responses_round(draw):
    parts = st.lists(_responses_parts, min_size=1, max_size=3)
    outputs = st.lists(_reasoning | st.just(_SEARCH) | texts.map(t.message) | texts.map(t.assistant), max_size=3)
    calls = draw(st.lists(st.builds(t.function_call, names, arguments), max_size=2))
    results = [t.function_output(call, draw(texts | parts)) for call in calls]
    return [t.user(draw(texts | parts)), *draw(outputs), *calls, *results]


@st.composite
def chat_requests(draw):
    lead = draw(st.lists(st.builds(dict, role=one_of("system", "developer"), content=texts), max_size=2))
    tools = [t.chat_tool(name, draw(schemas), **draw(some(strict=st.booleans()))) for name in draw(st.sets(names))]
    return draw(
        some(
            {"model": t.MODEL, "messages": lead + _flattened(draw(st.lists(_chat_round(), min_size=1, max_size=3)))}
            | ({"tools": tools} if tools else {}),
            max_tokens=one_of(5, 100),
            max_completion_tokens=one_of(200),
            seed=one_of(7),
            n=one_of(1, 2),
            stop=one_of("END", ["a", "b"]),
            logprobs=st.booleans(),
            reasoning_effort=one_of("low"),
            verbosity=one_of("high"),
            tool_choice=one_of("required", {"type": "function", "function": {"name": "track"}}),
            response_format=one_of({"type": "json_object"}, {"type": "json_schema", "json_schema": _FORMAT}),
            web_search_options=one_of({}, {"user_location": {"type": "approximate", "approximate": {"city": "Leeds"}}}),
            **_SHARED,
        )
    )


@st.composite
def responses_requests(draw):
    tools = [
        t.tool(name, draw(schemas), strict=draw(one_of(None, True, False))) for name in draw(st.sets(names, min_size=1))
    ]
    grammar = {"type": "grammar", "syntax": "regex", "definition": "a+"}
    others = one_of({"type": "custom", "name": "run", "format": grammar}, {"type": "image_generation"})
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "track"}]}
    sent = _flattened(draw(st.lists(_responses_round(), min_size=1, max_size=3)))
    return draw(
        some(
            {"model": t.MODEL, "input": sent, "tools": tools + draw(st.lists(others, max_size=1))},
            instructions=texts,
            max_output_tokens=one_of(100),
            truncation=one_of("auto", "disabled"),
            include=one_of(["message.output_text.logprobs", "reasoning.encrypted_content"]),
            reasoning=some(effort=one_of("high"), summary=one_of("auto")),
            text=some(format=one_of({"type": "text"}, {"type": "json_schema", **_FORMAT}), verbosity=one_of("low")),
            tool_choice=one_of("none", {"type": "function", "name": "track"}, {"type": "image_generation"}, allowed),
            **_SHARED,
        )
    )


@st.composite
def completions(draw):
    calls = draw(st.lists(st.builds(t.chat_call, names, arguments), max_size=2))
    ending = draw(one_of(None, None, "length", "content_filter"))
    body = t.completion(draw(st.none() | texts if calls else texts), *calls, finish=ending)
    message = body["choices"][0]["message"]
    cited = [{"type": "url_citation", "url_citation": _CITED}] if message["content"] else []
    message |= draw(some(reasoning_content=texts, annotations=st.just(cited)))
    return body | {"usage": t.chat_usage(20, 9, cached=draw(one_of(0, 8)), reasoning=draw(one_of(0, 4)))}


@st.composite
def responses(draw):
    notes = [{"type": "url_citation", **_CITED}, {"type": "file_path", "file_id": "file-3", "index": 0}]
    refusal = t.message("") | {"content": [{"type": "refusal", "refusal": "I cannot."}]}
    message = st.builds(t.message, texts, annotations=st.lists(st.sampled_from(notes), max_size=2)) | st.just(refusal)
    output = draw(st.lists(_reasoning | st.just(_SEARCH), max_size=2, unique_by=lambda item: item["id"]))
    output += [draw(message), *draw(st.lists(texts.map(t.message), max_size=1))]
    output += draw(st.lists(st.builds(t.function_call, names, arguments), max_size=2))
    reasons = ("max_output_tokens", "content_filter", "steered")
    endings = [{"status": "incomplete", "incomplete_details": {"reason": reason}} for reason in reasons]
    failed = {"status": "failed", "error": {"code": "server_error", "message": "It broke."}}
    return t.response(*output, **draw(one_of({}, {}, {}, failed, *endings)))
