from tests.support.judging import Case, changed, chunk_with, each, with_deltas, without
from tests.support.traffic import (
    chat_chunks,
    completion,
    function_call,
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
    return on_chat("Hi", [CHUNKS[0], *(chunk_with(CHUNKS, content=piece) for piece in pieces), *CHUNKS[-3:]])


def says(*texts, asked="Hi", **request):
    return on_responses(asked, response(*texts), **request)


def thinks(text):
    return on_responses("Hi", response(THOUGHT, text, usage=usage(20, 30, reasoning=12)))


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
)
def test_trips_and_its_twin_does_not(case):
    case.check()
