import pytest

from tapdiff.analysis.diff.volatile import MARK, Mask


@pytest.mark.parametrize(
    "value",
    [
        "2026-03-01T09:00:00.123+01:00",
        "Sun, 01 Mar 2026",
        "March 1st, 2026",
        "2026年3月1日",
        "9:05 PM",
        "1790000000123",
        "0275b8f1-d964-a2d3-c5a3-4e28711fd479",
        "8f3a9c0d77",
        "Ab3dEfGh1jKlMnOpQrStUvWx",
    ],
)
def test_timestamps_and_ids_are_masked(value):
    assert Mask()(f"At {value}, go.") == f"At {MARK}, go."


@pytest.mark.parametrize(
    "text", ["Order 12345678", "A-1001", "a 3:1 ratio", "internationalisations", "deadbeef", "gpt-4o"]
)
def test_ordinary_words_and_numbers_are_not(text):
    assert Mask()(text) == text
