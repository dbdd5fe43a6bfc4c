"""A text, cut up for a stream."""

_SHORTEST = 12
_MOST = 200


def deltas(text: str) -> list[str]:
    size = max(_SHORTEST, len(text) // _MOST + 1)
    return [text[start : start + size] for start in range(0, len(text), size)]
