"""The tests of each Python app, which is copied to app.py."""

import asyncio

import app


def test_plain():
    assert "shipped" in app.ask("Where is order A-1001?")


def test_async():
    assert "shipped" in asyncio.run(app.ask_async("Where is order A-1002?"))
