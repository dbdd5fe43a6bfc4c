"""Every version of the assistant passes these, the hasty one included."""

from collections.abc import Callable


def test_a_shipped_order_is_tracked(answer: Callable[[str], str]) -> None:
    assert "Leeds depot" in answer("Where is my order A-1001?")


def test_several_orders(answer: Callable[[str], str]) -> None:
    assert "Moby-Dick" in answer("What about A-1002 and A-1003?")
    assert "welcome" in answer("Thanks, that is all.")
