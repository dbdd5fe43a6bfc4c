import io

from PIL import Image
from pypdf import PdfReader

from tapdiff.probe.prompts import WORDS, CodeWord, code_words, image_of, pdf_of

WORD = CodeWord("DOLPHIN", "LANTERN")


def test_only_a_pdf_reader_finds_the_word():
    pdf = pdf_of(WORD)
    assert PdfReader(io.BytesIO(pdf), strict=True).pages[0].extract_text().strip() == WORD.briefing
    assert b"DOLPHIN" not in pdf


def test_the_word_is_in_the_pixels_alone_and_fits():
    png = image_of(WORD)
    image = Image.open(io.BytesIO(png))
    left, top, right, bottom = image.convert("L").point(lambda shade: 255 - shade).getbbox()
    assert min(left, top, image.width - right, image.height - bottom) > 10
    assert b"DOLPHIN" not in png
    assert png != image_of(CodeWord("DOLPHIN", "LEMON"))


def test_each_run_has_its_own_words_and_none_twice():
    one, another = list(code_words()), list(code_words())
    assert one != another
    assert sorted(part for word in one for part in (word.first, word.second)) == sorted(WORDS)


def test_no_word_hides_in_another_or_in_the_briefing():
    filler = CodeWord("", "").briefing.upper()
    assert not [word for word in WORDS if word in filler or sum(word in other for other in WORDS) > 1]
