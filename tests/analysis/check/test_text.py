from tests.support.judging import Case, changed, chunk_with, each, verdicts, with_deltas, without
from tests.support.traffic import (
    chat_chunks,
    completion,
    function_call,
    message,
    on_chat,
    on_responses,
    response,
    response_events,
    tool,
    usage,
)

TEXT = "The order has shipped, and it will arrive on Monday."
WORDS = [TEXT[start : start + 6] for start in range(0, len(TEXT), 6)]
EVENTS = response_events(response(TEXT))
CALLING = response_events(response(function_call("look_up")))
CHUNKS = chat_chunks(completion(TEXT))
CHINESE = response_events(response("订单已发货"))
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "content": [{"type": "reasoning_text", "text": TEXT}]}
JSON = {"format": {"type": "json_object"}}


def stream(events):
    return on_responses("Hi", events, tools=[tool("look_up")] if "look_up" in str(events) else [])


def deltas(verdict, words, pieces):
    return Case(verdict, words, stream(with_deltas(EVENTS, pieces)), stream(with_deltas(EVENTS, WORDS)))


def on_chat_as(pieces):
    return on_chat("Hi", [CHUNKS[0], *(chunk_with(CHUNKS, content=piece) for piece in pieces), CHUNKS[-3], "[DONE]"])


def says(*texts, asked="Hi", **request):
    return on_responses(asked, response(*texts), **request)


def thinks(text):
    return on_responses("Hi", response(THOUGHT, text, usage=usage(20, 30, reasoning=12)))


def cites(start, end, text="Sunny 🌞 in Zürich.", chat=False):
    """That text has 18 code points, 19 UTF-16 units and 22 bytes."""
    place = {"url": "https://weather.test", "start_index": start, "end_index": end}
    if not chat:
        return says(message(text, annotations=[{"type": "url_citation", **place}]))
    reply = completion(text)
    reply["choices"][0]["message"]["annotations"] = [{"type": "url_citation", "url_citation": place}]
    return on_chat("Hi", reply)


@each(
    deltas("error stream-text-differs", "response.output_text.delta|response.output_text.done", WORDS[1:]),
    deltas("warning stream-text-differs", "differs", ["\n", *WORDS]),
    Case("error stream-text-differs", "sequence_number|gap", stream(EVENTS[:5] + EVENTS[6:]), stream(EVENTS)),
    Case(
        "error stream-text-differs",
        "arguments|response.function_call_arguments.done",
        stream(changed(CALLING, "function_call_arguments.done", arguments="{}")),
        stream(changed(CALLING, "function_call_arguments.done", arguments='{"id": "7"}')),
    ),
    deltas("error text-doubled", "last delta", [*WORDS, TEXT]),
    deltas("error text-doubled", "twice", [word for word in WORDS for _ in range(2)]),
    Case(
        "error text-doubled", "cumulative", on_chat_as(TEXT[:end] for end in range(4, 40, 4)), on_chat_as(["ha"] * 30)
    ),
    deltas("warning text-never-streamed", "response.output_text.delta", []),
    Case(
        "error output-text-differs",
        "output_text",
        on_responses("Hi", response(TEXT, output_text="The")),
        on_responses("Hi", response(TEXT, output_text=TEXT)),
    ),
    Case(
        "error message-repeated", "output_text|JSON", says('{"a":1}', '{"a":1}', text=JSON), says('{"a":1}', text=JSON)
    ),
    Case("warning message-repeated", "output[1]", says(TEXT, TEXT), says("One moment.", TEXT)),
    Case(
        "warning message-repeated",
        "doubled",
        on_chat("Hi", completion(TEXT * 2)),
        on_chat("Hi", completion("Bye. Bye.")),
    ),
    Case("error text-garbled", "U+FFFD", stream(with_deltas(CHINESE, ["订单\ufffd", "\ufffd发货"])), stream(CHINESE)),
    Case(
        "warning text-garbled",
        "Latin-1",
        says("订单".encode().decode("latin-1")),
        says("Où est «\xa0l'été\xa0» à São Tomé ?"),
    ),
    Case("warning text-garbled", "U+FFFD", says("It is \ufffd."), says("It is \ufffd.", asked="What is \ufffd?")),
    Case("warning control-tokens-in-text", "<think>", says("<think>Hm.</think>Yes."), says("Use <b> for bold.")),
    Case("warning reasoning-in-text", "output[0]", thinks(f"{TEXT} Yes."), thinks("Yes.")),
    Case(
        "error text-doubled",
        "arguments|.added",
        stream(changed(CALLING, "output_item.added", item=CALLING[-2]["item"])),
        stream(
            without(changed(CALLING, "output_item.added", item=CALLING[-2]["item"]), "function_call_arguments.delta")
        ),
    ),
    Case(
        "error text-doubled",
        ".added",
        stream(changed(EVENTS, "content_part.added", part={"type": "output_text", "text": "The "})),
        stream(EVENTS),
    ),
    Case("warning citation-misplaced", "end_index 400|outside", cites(0, 400), cites(0, 18)),
    Case("warning citation-misplaced", "UTF-8 bytes", cites(0, 22), cites(0, 19)),
    Case("warning citation-misplaced", "start_index -1", cites(-1, 4), cites(0, 0)),
    Case("warning citation-misplaced", "reversed", cites(9, 4, chat=True), cites(4, 9, chat=True)),
    Case("warning spaces-lost", "space", on_chat_as(TEXT.split()), on_chat_as(WORDS)),
    Case("warning text-never-streamed", "single delta", on_chat_as([TEXT * 7]), on_chat_as([TEXT])),
    Case(
        "warning text-never-streamed",
        "function_call_arguments.delta",
        stream(without(CALLING, "function_call_arguments.delta")),
        stream(CALLING),
    ),
    Case(
        "error text-doubled",
        ".added",
        stream(changed(EVENTS, "output_item.added", item=EVENTS[-2]["item"])),
        stream(EVENTS),
    ),
    Case("warning control-tokens-in-text", "</s>", says("Hello.</s>"), says("Write <s>old</s>")),
    Case("warning control-tokens-in-text", "<|tool_sep|>", says("A<|tool_sep|>"), says("a <|> b")),
    Case("warning control-tokens-in-text", "citation", says("Sunny. \ue200cite\ue202turn0"), says("To cite: final.")),
    Case(
        "warning control-tokens-in-text", "template", says("analysisSay hi.assistantfinalHi."), says("analysis is hard")
    ),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_what_only_looks_like_lost_spaces_or_leaked_markup_passes():
    assert verdicts(on_chat_as(["Pneumono", "ultra", "micro", "scopic", "silico", "volcano", "coniosis."])) == []
    assert verdicts(says("A token such as <|endoftext|> ends it, or `<|im_end|>`.")) == []
    assert verdicts(says('<s class="old">5</s>')) == []
