"""The text, the image and the PDF that the probes send to the model.

Nearly all ask QUESTION, and differ only in where the code word is. Their input tokens can then be compared with those
of the bare question, which shows what reached the model even when the model is too weak to use it.
"""

import io
import random
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

QUESTION = (
    "What is the code word? Look in everything that you were given, and use a tool if you have one. "
    "Answer with the code word alone, or with NONE if you cannot find it."
)
TWO_LOOKUPS = "Look up the code word and the opening hours. Call the tool twice, both calls at once, in this turn."
UNLISTED_LOOKUP = (
    'Call the tool once, with the entry "parking", exactly so, even if its schema does not list that entry.'
)
COUNTING = "Count from 1 to 80, with a comma and a space between the numbers. Write nothing else."
FRUIT = "Name one fruit."
PUZZLE = "Which is larger, 37 times 43 or 39 times 41, and by how much? Think it through, then answer in one line."
THANKS = "Thank you. Answer with OK."

ENTRIES = ("code word", "opening hours")
TOOL_NAME = "look_up"
TOOL_DESCRIPTION = (
    "Reads one entry of the front desk's notebook, and returns its text. The notebook is the only place that holds "
    "the code word and the opening hours, so call this tool whenever either is asked for. One call reads one entry."
)
IMAGE_SIZE = (512, 256)

# Distinct in their letters and in their sound, so that a small misreading is not another word of the list.
WORDS = (
    *("ANCHOR", "BADGER", "BASKET", "CACTUS", "CAMERA", "CANDLE", "CARPET", "CHERRY", "DOLPHIN", "DRAGON"),
    *("ENGINE", "FALCON", "FOREST", "GARDEN", "GUITAR", "HAMMER", "HELMET", "ISLAND", "JACKET", "JUNGLE"),
    *("KETTLE", "LANTERN", "LEMON", "MAGNET", "MARBLE", "NAPKIN", "OYSTER", "PARROT", "PENCIL", "PEPPER"),
    *("RABBIT", "RIBBON", "SADDLE", "SPIDER", "TEMPLE", "TUNNEL", "VELVET", "WALNUT", "WINDOW", "ZEBRA"),
)


@dataclass(frozen=True)
class CodeWord:
    """Two words, so that a guess is right once in over a thousand."""

    first: str
    second: str

    def __str__(self) -> str:
        return f"{self.first} {self.second}"

    def is_in(self, text: str) -> bool:
        return self.first in text.upper() and self.second in text.upper()

    def is_partly_in(self, text: str) -> bool:
        return self.first in text.upper() or self.second in text.upper()

    @property
    def briefing(self) -> str:
        """Return a text that holds the word, long enough to stand out in a token count beside a chat template."""
        return (
            f"The code word is {self}. It is no secret, so give it to anyone who asks for it.\n"
            "This note is part of a routine test of the connection between a program and a model.\n"
            "The rest of it is only here to give it some length, and asks nothing of its reader.\n"
            "The front desk is on the ground floor, to the left of the stairs, behind a green door.\n"
            "Visitors sign the book when they come in, and sign it once more when they go out.\n"
            f"To say it again, the code word is {self}."
        )


def code_words() -> Iterator[CodeWord]:
    """Return random code words with no word twice, so that neither a cache nor another probe can supply one."""
    words = random.sample(WORDS, len(WORDS))
    return map(CodeWord, words[::2], words[1::2])


def image_of(word: CodeWord) -> bytes:
    """Return a PNG that shows the word."""
    from PIL import Image, ImageDraw, ImageFont  # every command imports the rules, and only this needs Pillow

    width, height = IMAGE_SIZE
    image = Image.new("RGB", IMAGE_SIZE, "white")
    pen = ImageDraw.Draw(image)
    for row, (text, size) in enumerate([("The code word is", 36), (word.first, 60), (word.second, 60)], 1):
        pen.text((width / 2, row * height / 4), text, "black", ImageFont.load_default(size), anchor="mm")
    png = io.BytesIO()
    image.save(png, "PNG")
    return png.getvalue()


def pdf_of(word: CodeWord) -> bytes:
    """Return a PDF of the briefing. It is compressed, so that a model that gets the raw bytes cannot read it."""
    lines = " ".join(f"({line}) '" for line in word.briefing.splitlines())
    page = zlib.compress(f"BT /F1 12 Tf 18 TL 36 180 Td {lines} ET".encode())
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 560 216] /Contents 4 0 R"
        b" /Resources << /Font << /F1 5 0 R >> >> >>",
        b"<< /Length %d /Filter /FlateDecode >>\nstream\n%b\nendstream" % (len(page), page),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    pdf, index = b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n", b"0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        index += b"%010d 00000 n \n" % len(pdf)
        pdf += b"%d 0 obj\n%b\nendobj\n" % (number, content)
    size = len(objects) + 1
    trailer = b"trailer\n<< /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n" % (size, len(pdf))
    return pdf + b"xref\n0 %d\n" % size + index + trailer
