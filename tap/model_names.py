"""Whether two names mean the same model."""

import re

# gpt-4o-2024-08-06, claude-sonnet-4-20250514 (with @ on Vertex), gpt-4-0613, mistral-large-latest and llama3:latest.
# A date can also stand in the middle, as in gpt-4-1106-vision-preview.
_SNAPSHOT = re.compile(r"(?:-\d{4}-\d\d-\d\d|[-@]\d{8}|-\d{4}|[-:]latest)(?=-|$)")
# One version is gpt-3.5 or gpt-35 (Azure), and claude-sonnet-4-5 or claude-sonnet-4.5 (OpenRouter).
_VERSION_SEPARATOR = re.compile(r"(?<=\d)[.-](?=\d(?:-|$))|\.")


def base_model(name: str) -> str:
    """Return the name in lower case, without a provider's prefix or a snapshot's date."""
    return _SNAPSHOT.sub("", name.rpartition("/")[2].lower())


def same_model(one: str, another: str) -> bool:
    return _VERSION_SEPARATOR.sub("", base_model(one)) == _VERSION_SEPARATOR.sub("", base_model(another))
