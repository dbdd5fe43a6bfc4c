from tests.support.judging import Case, each, verdicts, with_deltas
from tests.support.traffic import (
    completion,
    message,
    on_chat,
    on_responses,
    response,
    response_events,
    usage,
)

TEXT = "The order has shipped, and it will arrive on Monday."
CHINESE = response_events(response("订单已发货"))
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "content": [{"type": "reasoning_text", "text": TEXT}]}
JSON = {"format": {"type": "json_object"}}


def answering(*texts, prompt="Hi", **request):
    return on_responses(prompt, response(*texts), **request)


def with_reasoning(text):
    return on_responses("Hi", response(REASONING, text, usage=usage(20, 30, reasoning=12)))


def cites(start, end, text="Sunny 🌞 in Zürich.", chat=False):
    """That text has 18 code points, 19 UTF-16 units and 22 bytes."""
    place = {"url": "https://weather.test", "start_index": start, "end_index": end}
    if not chat:
        return answering(message(text, annotations=[{"type": "url_citation", **place}]))
    reply = completion(text)
    reply["choices"][0]["message"]["annotations"] = [{"type": "url_citation", "url_citation": place}]
    return on_chat("Hi", reply)


@each(
    Case(
        "error output-text-differs",
        "output_text",
        on_responses("Hi", response(TEXT, output_text="The")),
        on_responses("Hi", response(TEXT, output_text=TEXT)),
    ),
    Case(
        "error message-repeated",
        "output_text|JSON",
        answering('{"a":1}', '{"a":1}', text=JSON),
        answering('{"a":1}', text=JSON),
    ),
    Case("warning message-repeated", "output[1]", answering(TEXT, TEXT), answering("One moment.", TEXT)),
    Case(
        "warning message-repeated",
        "doubled",
        on_chat("Hi", completion(TEXT * 2)),
        on_chat("Hi", completion("Bye. Bye.")),
    ),
    Case(
        "error text-garbled",
        "U+FFFD",
        on_responses("Hi", with_deltas(CHINESE, ["订单\ufffd", "\ufffd发货"])),
        on_responses("Hi", CHINESE),
    ),
    Case(
        "warning text-garbled",
        "Latin-1",
        answering("订单".encode().decode("latin-1")),
        answering("Où est «\xa0l'été\xa0» à São Tomé ?"),
    ),
    Case(
        "warning text-garbled",
        "U+FFFD",
        answering("It is \ufffd."),
        answering("It is \ufffd.", prompt="What is \ufffd?"),
    ),
    Case(
        "warning control-tokens-in-text", "<think>", answering("<think>Hm.</think>Yes."), answering("Use <b> for bold.")
    ),
    Case("warning reasoning-in-text", "output[0]", with_reasoning(f"{TEXT} Yes."), with_reasoning("Yes.")),
    Case("warning citation-misplaced", "end_index 400|outside", cites(0, 400), cites(0, 18)),
    Case("warning citation-misplaced", "UTF-8 bytes", cites(0, 22), cites(0, 19)),
    Case("warning citation-misplaced", "start_index -1", cites(-1, 4), cites(0, 0)),
    Case("warning citation-misplaced", "reversed", cites(9, 4, chat=True), cites(4, 9, chat=True)),
    Case("warning control-tokens-in-text", "</s>", answering("Hello.</s>"), answering("Write <s>old</s>")),
    Case("warning control-tokens-in-text", "<|tool_sep|>", answering("A<|tool_sep|>"), answering("a <|> b")),
    Case(
        "warning control-tokens-in-text",
        "citation",
        answering("Sunny. \ue200cite\ue202turn0"),
        answering("To cite: final."),
    ),
    Case(
        "warning control-tokens-in-text",
        "template",
        answering("analysisSay hi.assistantfinalHi."),
        answering("analysis is hard"),
    ),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_what_only_looks_like_leaked_markup_passes():
    assert verdicts(answering("A token such as <|endoftext|> ends it, or `<|im_end|>`.")) == []
    assert verdicts(answering('<s class="old">5</s>')) == []
