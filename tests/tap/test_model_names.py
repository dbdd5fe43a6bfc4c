import pytest

from tapdiff.tap.model_names import same_model


@pytest.mark.parametrize(
    ("one", "another"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06"),
        ("gpt-4", "gpt-4-0613"),
        ("gpt-4-vision-preview", "gpt-4-1106-vision-preview"),
        ("openai/GPT-4o", "gpt-4o"),
        ("gpt-3.5-turbo", "gpt-35-turbo"),
        ("mistral-large-latest", "mistral-large-2411"),
        ("claude-sonnet-4", "claude-sonnet-4-20250514"),
        ("claude-sonnet-4@20250514", "claude-sonnet-4-20250514"),
        ("anthropic/claude-sonnet-4.5", "claude-sonnet-4-5-20250929"),
        ("llama3.2", "llama3.2:latest"),
    ],
)
def test_prefixes_snapshots_and_spellings_name_the_same_model(one, another):
    assert same_model(one, another)
    assert same_model(another, one)


@pytest.mark.parametrize(
    ("one", "another"),
    [
        ("gpt-4o", "gpt-4o-mini"),
        ("gpt-4.1", "gpt-4"),
        ("gpt-5", "gpt-5.1"),
        ("claude-sonnet-4", "claude-sonnet-4-5"),
        ("llama3.2:1b", "llama3.2:3b"),
    ],
)
def test_sizes_and_versions_are_different_models(one, another):
    assert not same_model(one, another)
