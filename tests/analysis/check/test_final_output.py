from tests.analysis.check.tool_streams import BOTH, CALL, EVENTS, FINAL, TOOLS, TWO_ITEMS, broken, ending_with, stream
from tests.support.judging import Case, each, place_of, verdicts
from tests.support.traffic import message, numbered, response, response_events

CITATION = {"type": "url_citation", "url": "https://shop.test", "start_index": 0, "end_index": 3}
CITING = FINAL | {"output": [message("The order.", annotations=[CITATION])]}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}


def with_event(final, name, **fields):
    """One more event about the first item, just before it is closed."""
    events = response_events(final)
    place = place_of(events, "output_item.done")
    event = {"type": f"response.{name}", "output_index": 0, "item_id": final["output"][0]["id"], "content_index": 0}
    return numbered([*events[:place], event | fields, *events[place:]])


def with_reasoning():
    events = with_event(response(REASONING, "Hello.", tools=TOOLS), "reasoning_text.delta", delta="Hm.")
    place = place_of(events, "output_item.done")
    events.insert(place, events[place - 1] | {"type": "response.reasoning_text.done", "text": "Hm."})
    return numbered(events)


@each(
    broken("error ending-contradicts-status", "incomplete", ending_with(EVENTS, status="incomplete")),
    broken("error final-output-empty", "response.completed|output", ending_with(EVENTS, output=[])),
    broken("warning final-output-empty", "no output", ending_with(EVENTS, output=None)),
    broken("error final-output-differs", "function_call|missing", ending_with(TWO_ITEMS, output=BOTH["output"][:1])),
    broken("error final-output-differs", "never streamed", ending_with(EVENTS, output=[*FINAL["output"], CALL])),
    broken("warning final-output-differs", "order", ending_with(TWO_ITEMS, output=BOTH["output"][::-1])),
    Case(
        "warning item-detail-differs",
        "citations that no",
        stream(response_events(CITING)),
        stream(with_event(CITING, "output_text.annotation.added", annotation=CITATION)),
    ),
    broken("warning item-detail-differs", "gave citations", with_event(FINAL, "output_text.annotation.added")),
    broken("warning item-detail-differs", "reasoning was streamed", with_reasoning()),
    broken(
        "warning item-detail-differs",
        "encrypted_content",
        ending_with(
            response_events(FINAL | {"output": [REASONING, *FINAL["output"]]}),
            output=[REASONING | {"encrypted_content": "gAAA"}, *FINAL["output"]],
        ),
    ),
)
def test_trips_and_its_twin_does_not(case):
    case.check()


def test_the_codex_backend_leaves_the_final_output_to_its_client():
    codex = stream(ending_with(EVENTS, output=[]), url="https://host.test/backend-api/codex/responses")
    assert verdicts(codex) == ["warning final-output-empty"]
