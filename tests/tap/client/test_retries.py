import pytest

from tapdiff.tap.client import retry_delay
from tests.support import traffic as t


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "7"}, 7),
        (429, {"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        (503, {"retry-after": "Thu, 01 Jan 1970 00:01:00 GMT"}, 50),
        (429, {"retry-after": "nan"}, 1),
        (500, {}, 1),
        (429, {"retry-after": "86400"}, None),
        (500, {"x-should-retry": "false"}, None),
        (400, {"retry-after": "1"}, None),
        (520, {}, 1),
        (501, {}, 1),
        (400, {"x-should-retry": "true"}, 1),
    ],
)
def test_the_wait_before_a_second_retry(status, headers, seconds):
    refused = t.on_chat("Hi", t.api_error(), {"status": status, "response_headers": list(headers.items())})
    assert retry_delay(refused, retries=1, now=10) == seconds


def test_an_empty_account_is_not_retried():
    assert retry_delay(t.on_chat("Hi", t.api_error(code="insufficient_quota"), {"status": 429}), 0, 0) is None


@pytest.mark.parametrize(
    ("ending", "response", "seconds"),
    [
        ("no-connection", {"status": None}, 0.5),
        ("upstream-closed", {"status": None}, 0.5),
        ("timeout", {"status": None}, 0.5),
        ("upstream-closed", {}, 0.5),
        ("upstream-closed", {"response_headers": [("content-type", "text/event-stream")]}, None),
        ("upstream-closed", {"response_headers": [("x-should-retry", "false")]}, None),
        ("interrupted", {"status": None}, None),
    ],
)
def test_a_broken_call_is_retried_unless_a_stream_had_begun(ending, response, seconds):
    assert retry_delay(t.on_chat("Hi", b"", {"ending": ending} | response), 0, 0) == seconds
