"""An image and a PDF that hold a code word, in a form that only a real reader of each can get at."""

import io
import zlib

from tapdiff.probe.prompts import CodeWord

IMAGE_SIZE = (512, 256)


def image_of(word: CodeWord) -> bytes:
    from PIL import Image, ImageDraw, ImageFont  # every command imports the rules, and only this needs Pillow

    width, height = IMAGE_SIZE
    image = Image.new("RGB", IMAGE_SIZE, "white")
    pen = ImageDraw.Draw(image)
    for row, (text, size) in enumerate([("The code word is", 36), (word.first, 60), (word.second, 60)], 1):
        pen.text((width / 2, row * height / 4), text, "black", ImageFont.load_default(size), anchor="mm")
    png = io.BytesIO()
    image.save(png, "PNG", optimize=True)
    return png.getvalue()


def pdf_of(word: CodeWord) -> bytes:
    """One page of real text. It is compressed, so that a model that is handed the bare bytes cannot read it."""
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
