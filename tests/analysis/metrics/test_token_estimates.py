import pytest

from tapdiff.analysis.metrics.token_estimates import TextSize, high_estimate, low_estimate, whole_input
from tapdiff.tap.model import Usage

PROSE = "The parcel left the depot on Monday and should reach you by Friday."  # 13 words and a full stop: 14 tokens


def test_the_count_of_ordinary_prose_lies_within_every_bound():
    size = TextSize.of([PROSE] * 100)
    assert size.fewest_tokens < low_estimate(size.bytes) < 1400 < high_estimate(size.bytes, 1) < size.most_tokens


def test_a_long_rule_of_dashes_may_be_a_single_token():
    assert TextSize.of(["-" * 64]).fewest_tokens <= 1


@pytest.mark.parametrize(("counted", "cached", "whole"), [(900, 800, 900), (100, 800, 900), (None, 800, None)])
def test_cached_tokens_are_added_only_where_they_cannot_be_part_of_the_input(counted, cached, whole):
    assert whole_input(Usage("chat", input=counted, cached=cached)) == whole
