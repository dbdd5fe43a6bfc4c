import random

from hypothesis import given, settings
from hypothesis import strategies as st

from tapdiff.analysis.diff.text import word_diff


def spelt(pieces, without):
    return "".join(text for change, text in pieces if change != without)


def changes(pieces):
    return [piece for piece in pieces if piece[0] != "same"]


def test_a_changed_word_is_marked_whole():
    assert word_diff("It ships on Monday.", "It ships on Sunday.") == [
        ("same", "It ships on "),
        ("removed", "Monday"),
        ("added", "Sunday"),
        ("same", "."),
    ]


def test_a_rewritten_phrase_is_one_change():
    assert changes(word_diff("We sent the red box today", "We lost a blue bag today")) == [
        ("removed", "sent the red box"),
        ("added", "lost a blue bag"),
    ]


def test_chinese_goes_by_character():
    assert changes(word_diff("订单A7已经发货", "订单A7尚未发货")) == [("removed", "已经"), ("added", "尚未")]


def test_a_change_of_spacing_shows():
    assert changes(word_diff("one two", "one  two")) == [("removed", " "), ("added", "  ")]


def test_equal_and_empty_texts():
    assert word_diff("", "") == []
    assert word_diff("a b", "a b") == [("same", "a b")]
    assert word_diff("", "a b") == [("added", "a b")]


@settings(max_examples=300)
@given(st.text("ab \n.货é"), st.text("ab \n.货é"))
def test_the_pieces_spell_both_texts(before, after):
    pieces = word_diff(before, after)
    assert (spelt(pieces, "added"), spelt(pieces, "removed")) == (before, after)


def test_a_huge_text_still_shows_single_words():
    lines = [f"Order {n} left the depot, on time.\n" for n in range(30_000)]
    before = "".join(lines)
    after = before.replace("Order 3 left", "Order 3 missed").replace("Order 29990 left", "Order 29990 reached")
    assert changes(word_diff(before, after)) == [
        ("removed", "left"),
        ("added", "missed"),
        ("removed", "left"),
        ("added", "reached"),
    ]


def test_huge_unrelated_texts_are_replaced_whole():
    chance = random.Random(1)
    before, after = (" ".join(f"{side}{chance.random()}" for _ in range(60_000)) for side in "ab")
    assert word_diff(before, after) == [("removed", before), ("added", after)]
