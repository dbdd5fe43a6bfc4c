import pytest

from tapdiff.tap.retries import is_retried, retry_after

NOW = 1_700_000_000  # Tue, 14 Nov 2023 22:13:20 GMT


def test_the_sdks_retry_timeouts_conflicts_rate_limits_and_server_errors():
    statuses = [None, 200, 400, 401, 404, 408, 409, 422, 429, 500, 529]
    assert [status for status in statuses if is_retried(status, [])] == [408, 409, 429, 500, 529]


def test_the_servers_advice_overrules_only_an_error_status():
    assert is_retried(400, [("X-Should-Retry", "true")])
    assert not is_retried(500, [("x-should-retry", "false")])
    assert not is_retried(200, [("x-should-retry", "true")])


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "2.5"}, 2.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "9", "retry-after-ms": "soon"}, 9),
        ({"retry-after": "Tue, 14 Nov 2023 22:13:50 GMT"}, 30),
        ({"retry-after": "Tue Nov 14 22:13:50 2023"}, 30),
        ({"retry-after": "Tue, 14 Nov 2023 22:00:00 GMT"}, 0),
        ({"retry-after": "-1"}, 0),
        ({"retry-after": "inf"}, None),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "tomorrow"}, None),
        ({}, None),
    ],
)
def test_the_wait_is_read_from_seconds_milliseconds_or_a_date(headers, seconds):
    assert retry_after(list(headers.items()), NOW) == seconds
