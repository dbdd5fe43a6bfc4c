from tests.support.judging import Case, changed, chunk_with, each, verdicts, with_deltas, without
from tests.support.traffic import (
    chat_chunks,
    completion,
    function_call,
    on_chat,
    on_responses,
    response,
    response_events,
    tool,
)

TEXT = "The order has shipped, and it will arrive on Monday."
WORDS = [TEXT[start : start + 6] for start in range(0, len(TEXT), 6)]
EVENTS = response_events(response(TEXT))
CALLING = response_events(response(function_call("look_up")))
CHUNKS = chat_chunks(completion(TEXT))


def stream(events):
    return on_responses("Hi", events, tools=[tool("look_up")] if "look_up" in str(events) else [])


def deltas(verdict, words, pieces):
    return Case(verdict, words, stream(with_deltas(EVENTS, pieces)), stream(with_deltas(EVENTS, WORDS)))


def on_chat_as(pieces):
    return on_chat("Hi", [CHUNKS[0], *(chunk_with(CHUNKS, content=piece) for piece in pieces), CHUNKS[-3], "[DONE]"])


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
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_one_long_word_has_lost_no_spaces():
    assert verdicts(on_chat_as(["Pneumono", "ultra", "micro", "scopic", "silico", "volcano", "coniosis."])) == []
