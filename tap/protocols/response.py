"""To be removed: use `Step.carries_tokens`."""

from tapdiff.tap.protocols.chat.stream import TOKEN_STEPS


def carries_tokens(step_type: str) -> bool:
    return step_type.endswith(".delta") or step_type in TOKEN_STEPS
