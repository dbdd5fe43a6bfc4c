from tapdiff.show.listing import listing
from tapdiff.show.selection import Filters
from tests.support.screen import squeezed
from tests.support.traffic import api_error, chat_chunks, completion, exchange, on_chat, on_responses, response
from tests.support.views import text_of, traffic_of


def listed(*exchanges, width=None):
    traffic = traffic_of(*exchanges)
    return text_of(listing(traffic.calls, traffic, {}, width))


def test_what_all_calls_share_is_said_once():
    call = on_chat("Hello", completion("Hi", finish="length", usage=None), {"started_at": 1_790_000_000.0})
    assert squeezed(listed(call)) == [
        "# utc status took request response",
        "1 14:13:20 200 120 ms Hello [length] Hi",
        "1 call on Chat to test-model. To read one, add its number to the command.",
    ]


def test_retries_polls_and_missing_history_are_named():
    lines = squeezed(
        listed(
            on_responses("Hello", api_error(), {"status": 500}),
            on_responses("Hello", response("Hi.", id="resp_a")),
            exchange("/responses/resp_a", None, response("Hi.", id="resp_a"), method="GET"),
            on_responses("And?", response("So."), previous_response_id="resp_elsewhere"),
        )
    )
    starts = ["1 500", "2 #1 retry 200", "3 #2 poll 200", "4 not recorded 200"]
    assert [line[: len(start)] for line, start in zip(lines[1:5], starts, strict=True)] == starts


def test_wide_characters_keep_the_columns_in_line():
    _, wide, narrow, *_ = listed(on_chat("杭" * 50, completion("Z")), on_chat("a", completion("Z")), width=60).split(
        "\n"
    )
    assert wide.index("Z") + wide.count("杭") == narrow.index("Z") < 60


def test_an_empty_capture_says_so():
    assert listed() == "The capture holds no calls.\n"


def test_a_stream_that_stops_short_failed_unless_the_app_hung_up():
    chunks = chat_chunks(completion("Hello there"))
    unreasoned = [chunk for chunk in chunks if "stop" not in str(chunk)]
    hung_up = on_chat("c", chunks[:3], {"ending": "client-closed"})
    calls = traffic_of(on_chat("a", chunks[:3]), on_chat("b", unreasoned), hung_up).calls
    assert [Filters(failed=True).keep(call, ()) for call in calls] == [True, False, False]
    assert "Hello there" in listed(on_chat("b", unreasoned))
