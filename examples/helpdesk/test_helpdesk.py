from helpdesk import answer


def test_shipped_order() -> None:
    assert "shipped" in answer("Where is my order A-1001?")


def test_unknown_order() -> None:
    assert "unknown" in answer("Where is my order Z-9999?")


def test_thanks() -> None:
    assert "welcome" in answer("Thanks, that is all.")
