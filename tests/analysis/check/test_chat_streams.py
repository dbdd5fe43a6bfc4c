import json

from tests.support.judging import Case, chunk_with, each, stripped, verdicts
from tests.support.traffic import chat_call, chat_chunks, chat_tool, chat_usage, completion, on_chat

CHUNKS = chat_chunks(completion("The order has shipped."))
CALLS = chat_chunks(completion(None, chat_call("look_up"), chat_call("cancel")))
TOOLS = [chat_tool("look_up"), chat_tool("cancel")]


def broken(verdict, words, chunks):
    return Case(verdict, words, on_chat("Hi", chunks, tools=TOOLS), on_chat("Hi", CALLS, tools=TOOLS))


def fragments(change):
    chunks = json.loads(json.dumps(CALLS))
    for chunk in chunks[:-2]:
        for fragment in chunk["choices"][0]["delta"].get("tool_calls", ()):
            change(fragment)
    return chunks


@each(
    broken("error chunks-after-end", "finish_reason", [*CHUNKS[:-1], CHUNKS[1], "[DONE]"]),
    broken("error chunks-after-end", "[DONE]", [*CHUNKS[:-2], "[DONE]", CHUNKS[-2]]),
    broken("warning chunks-after-end", "finish_reason", [*CALLS[:5], CALLS[-3], *CALLS[5:]]),
    broken("warning done-marker-missing", "[DONE]", CHUNKS[:-1]),
    broken("warning finish-reason-repeated", "stop", [*CHUNKS[:-2], *CHUNKS[-3:]]),
    broken(
        "warning finish-reason-repeated",
        "length, then stop",
        [*CHUNKS[:-3], chunk_with(CHUNKS, "length"), *CHUNKS[-3:]],
    ),
    broken("warning chunk-id-changed", "id", [CHUNKS[0] | {"id": "other"}, *CHUNKS[1:]]),
    broken("error chunk-field-missing", "choices", [*CHUNKS[:-2], CHUNKS[-2] | {"choices": None}, "[DONE]"]),
    broken("warning chunk-field-missing", "object", [*stripped(CHUNKS[:-1], "object"), "[DONE]"]),
    broken("warning chunk-field-missing", "role", CHUNKS[1:]),
    broken(
        "error choice-index-wrong",
        "index 1",
        [*CHUNKS[:2], CHUNKS[2] | {"choices": [{"index": 1, "delta": {"content": "o"}}]}, *CHUNKS[3:]],
    ),
    broken("error tool-fragment-index-wrong", "no index", fragments(lambda f: f.pop("index"))),
    broken("error tool-fragment-index-wrong", "cancel|also has index 0", fragments(lambda f: f.update(index=0))),
    broken("error tool-fragment-index-wrong", "index 1", fragments(lambda f: f.update(index=f["index"] + 1))),
    broken(
        "warning tool-fragment-repeats-name",
        "function.name",
        fragments(lambda f: f["function"].setdefault("name", "look_up")),
    ),
    broken("warning chunk-field-missing", "tool_calls[].type", fragments(lambda f: f.pop("type", None))),
    broken(
        "warning chunk-field-missing", "finish_reason", [CHUNKS[0], chunk_with(CHUNKS, "", content="A"), *CHUNKS[1:]]
    ),
    broken("warning chunks-after-end", "[DONE]|twice", [*CHUNKS, "[DONE]"]),
    broken("warning role-repeated", "role|assistantassistant", [CHUNKS[0], *CHUNKS]),
    broken("warning chunk-field-missing", "role", [CHUNKS[0], chunk_with(CHUNKS, role="", content="A"), *CHUNKS[1:]]),
    broken("warning chunk-field-missing", "delta.content", [CHUNKS[0], chunk_with(CHUNKS, content=42), *CHUNKS[1:]]),
    broken("warning chunk-field-missing", "choices", [CHUNKS[0], {"type": "ping"}, *CHUNKS[1:]]),
    broken("warning chunk-field-missing", "tool_calls[].type", fragments(lambda f: f.update(type="FUNCTION"))),
    broken(
        "warning chunk-field-missing",
        "function.name",
        [CALLS[0], chunk_with(CALLS, tool_calls=[{"index": 0}]), *CALLS[1:]],
    ),
    broken(
        "error tool-fragment-index-wrong",
        "continue under index 1",
        [*CALLS[:2], chunk_with(CALLS, tool_calls=[{"index": 1, "function": {"arguments": "{}"}}]), *CALLS[-3:]],
    ),
    broken("warning answer-field-missing", "created|model", [*stripped(CHUNKS[:-1], "created", "model"), "[DONE]"]),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_azures_opening_chunk_and_running_usage_are_normal():
    opening = {"id": "", "object": "", "model": "", "choices": [], "prompt_filter_results": []}
    running = [chunk | {"usage": chat_usage(20, 5)} for chunk in CHUNKS[:-1]]
    assert verdicts(on_chat("Hi", [opening, *running, "[DONE]"])) == []


def test_a_spoken_answer_ends_with_its_expiry_with_or_without_a_finish_reason():
    speech = [CHUNKS[0], chunk_with(CHUNKS, audio={"id": "audio_1", "transcript": "Hello.", "data": "AAAA"})]
    expiry = chunk_with(CHUNKS, audio={"expires_at": 1_790_003_600})
    assert verdicts(on_chat("Hi", [*speech, expiry, *CHUNKS[-2:]])) == []
    assert verdicts(on_chat("Hi", [*speech, CHUNKS[-3], expiry, *CHUNKS[-2:]])) == []
    assert verdicts(on_chat("Hi", [*speech, *CHUNKS[-2:]])) == ["warning answer-unfinished"]


def test_a_repeated_role_is_a_note_for_a_client_that_is_not_pythons():
    def read_by(client):
        return verdicts(on_chat("Hi", [CHUNKS[0], *CHUNKS], {"request_headers": [("User-Agent", client)]}))

    assert read_by("OpenAI/Python 3.76.1") == ["warning role-repeated"]
    assert read_by("OpenAI/JS 7.82.1") == ["note role-repeated"]


def test_each_choice_has_a_role_of_its_own():
    second = [chunk | {"choices": [chunk["choices"][0] | {"index": 1}]} for chunk in CHUNKS[:-2]]
    assert verdicts(on_chat("Hi", [*second, *CHUNKS], n=2)) == []
