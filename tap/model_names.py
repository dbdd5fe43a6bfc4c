"""Whether two names mean the same model."""

import re

# gpt-4o-2024-08-06, claude-sonnet-4-20250514, gpt-4-0613 and mistral-large-latest
_SNAPSHOT = re.compile(r"-(?:\d{4}-\d\d-\d\d|\d{8}|\d{4}|latest)$")


def base_model(name: str) -> str:
    """Return the name in lower case, without a provider's prefix or a snapshot's date."""
    return _SNAPSHOT.sub("", name.rpartition("/")[2].lower())


def same_model(one: str, another: str) -> bool:
    """Dots do not count, since Azure writes gpt-3.5-turbo as gpt-35-turbo."""
    return base_model(one).replace(".", "") == base_model(another).replace(".", "")
