from collections.abc import Callable
from importlib import import_module

import pytest
from openai import OpenAI


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--assistant", default="on_chat", help="the module with the version to test")


@pytest.fixture
def answer(request: pytest.FixtureRequest) -> Callable[[str], str]:
    version = import_module(request.config.getoption("--assistant"))
    return version.Assistant(OpenAI()).answer  # type: ignore[no-any-return]
