"""A script in place of a model, for `probe` to talk to. It knows only what is put in front of it."""

import base64
import io
import json
import re
from dataclasses import dataclass, field
from functools import cache

from PIL import Image
from pypdf import PdfReader

from tapdiff.probe.prompts import ENTRIES, WORDS, CodeWord, image_of

IMAGE_TOKENS = 85
_LINES = ((0, 96, 512, 160), (0, 160, 512, 224))


@dataclass
class Prompt:
    entries: list = field(default_factory=list)  # (kind, text); a kind is a role, "call", "image" or "pdf"
    tools: list = field(default_factory=list)
    schema: dict | None = None
    tool_choice: str | dict = "auto"

    @property
    def tokens(self):
        texts = [text for _, text in self.entries] + [json.dumps(tool) for tool in self.tools]
        images = sum(kind == "image" for kind, _ in self.entries)
        return sum(3 + len(tokens(text)) for text in texts) + IMAGE_TOKENS * images


def tokens(text):
    return re.findall(r"\s*\w+|\s*[^\w\s]+", text)


def answer(prompt, weak=False):
    """Text, or a list of tool calls' arguments. A schema binds even the weak model, as constrained decoding does."""
    question = [text for kind, text in prompt.entries if kind == "user"][-1]
    if prompt.schema:
        return json.dumps({key: value["enum"][0] for key, value in prompt.schema["properties"].items()})
    if prompt.tools and isinstance(prompt.tool_choice, dict):
        return [json.dumps({"entry": ENTRIES[0]})]
    if weak:
        return "NONE"
    if "Count from" in question:
        return ", ".join(map(str, range(1, 81)))
    if prompt.tools and prompt.tool_choice != "none" and not any(kind == "call" for kind, _ in prompt.entries):
        if '"parking"' in question:
            return [json.dumps({"entry": ENTRIES[0] if prompt.tools[0].get("strict") else "parking"})]
        entries = prompt.tools[0]["parameters"]["properties"]["entry"]["enum"]
        return [json.dumps({"entry": entry}) for entry in entries if entry in question]
    if "code word" not in question:
        return "An apple."
    found = re.search(r"code word is ([A-Z]+ [A-Z]+)", " ".join(text for _, text in prompt.entries))
    return found[1] if found else "NONE"


def read_pdf(data_url):
    return PdfReader(_file(data_url), strict=True).pages[0].extract_text()


def read_image(data_url):
    """Reads the pixels, by holding each line against every word that it could be."""
    image = Image.open(_file(data_url))
    return "The code word is " + " ".join(_looks()[image.crop(line).tobytes()] for line in _LINES)


@cache
def _looks():
    images = {word: Image.open(io.BytesIO(image_of(CodeWord(word, word)))) for word in WORDS}
    return {image.crop(line).tobytes(): word for word, image in images.items() for line in _LINES}


def _file(data_url):
    return io.BytesIO(base64.b64decode(data_url.partition(",")[2]))
