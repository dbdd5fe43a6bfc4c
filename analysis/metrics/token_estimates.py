"""How many tokens some content can take, for the rules that infer a loss from a server's token counts.

No tokenizer is used, since the model may be anyone's. The bounds are wide enough for any tokenizer, so a count
outside them means that content was dropped or added.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.tap.model import Item, Tool, Usage

# English prose has about four characters in a token, and about one token in a word.
_DENSE_BYTES_PER_TOKEN = 3  # code, numbers and other scripts
_SPARSE_BYTES_PER_TOKEN = 5  # the plainest prose
LIMIT_SLACK = 2  # tokens by which servers miss an output limit; some count those that end a message
USUAL_CHARACTERS_PER_TOKEN = 4
_MOST_CHARACTERS_PER_TOKEN = 2 * USUAL_CHARACTERS_PER_TOKEN
_MOST_WORDS_PER_TOKEN = 2  # twice the usual; a run of spaces or dashes has many characters, but few tokens and words
_MOST_TOKENS_PER_BYTE = 2  # a tokenizer's worst case is one
_SCHEMA_BYTES_PER_TOKEN = 8  # servers condense a tool's JSON schema before the model reads it
_TOKENS_AROUND_AN_ITEM = 4  # its role and delimiters
_TOKENS_AROUND_A_PROMPT = 8  # the start of the prompt, and the start of the answer


@capture_cache(maxsize=1 << 14)  # a history comes again on every turn
def _word_count(text: str) -> int:
    return len(text.split())


@dataclass(frozen=True, slots=True)
class TextSize:
    characters: int
    words: int
    bytes: int

    @classmethod
    def of(cls, texts: Iterable[str]) -> "TextSize":
        text = " ".join(texts := list(texts))
        return cls(len(text), sum(map(_word_count, texts)), len(text.encode(errors="replace")))

    @property
    def fewest_tokens(self) -> float:
        """A count below this cannot cover the whole text."""
        return min(self.characters / _MOST_CHARACTERS_PER_TOKEN, self.words / _MOST_WORDS_PER_TOKEN)

    @property
    def most_tokens(self) -> int:
        """A count above this covers more than the text."""
        return self.bytes * _MOST_TOKENS_PER_BYTE


def item_texts(items: Iterable[Item]) -> list[str]:
    """Return the text parts that a server must count. It may leave out reasoning."""
    return [part.text for item in items if item.kind != "reasoning" for part in item.parts if part.kind == "text"]


def may_be_too_few(tokens: int, characters: int) -> bool:
    """A quick test before `TextSize.fewest_tokens`, which reads the whole text to count its words."""
    return tokens * _MOST_CHARACTERS_PER_TOKEN < characters


def low_estimate(text_bytes: int) -> float:
    """Return the tokens that ordinary text of this size takes at least."""
    return text_bytes / _SPARSE_BYTES_PER_TOKEN


def high_estimate(text_bytes: int, items: int, tools: Iterable[Tool] = ()) -> float:
    """Return the tokens that an ordinary prompt takes at most, without its attachments."""
    definitions = sum(len(f"{tool.name}{tool.description}{tool.parameters}") for tool in tools)
    framing = items * _TOKENS_AROUND_AN_ITEM + _TOKENS_AROUND_A_PROMPT
    return text_bytes / _DENSE_BYTES_PER_TOKEN + definitions / _SCHEMA_BYTES_PER_TOKEN + framing


def whole_input(usage: Usage) -> int | None:
    """Return the input tokens with the cached ones, which some providers count beside them."""
    if usage.input is not None and usage.cached and usage.cached > usage.input:
        return usage.input + usage.cached
    return usage.input
