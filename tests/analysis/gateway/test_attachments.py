import json

import pytest

from tests.analysis.gateway.sides import chat, only, responses, serious, through
from tests.support.traffic import assistant, chat_call, chat_output, function_call, function_output, user

BASE64 = "iVBORw0KGgo="
DATA = f"data:image/png;base64,{BASE64}"
LINK = "https://files.example.test/rota.pdf"
IMAGE = {"type": "input_image", "image_url": DATA}
FILE = {"type": "input_file", "file_url": LINK}
CALL, CHAT_CALL = function_call("get", call_id="call_1"), chat_call("get", call_id="call_1")


def chat_image(url=DATA):
    return {"type": "image_url", "image_url": {"url": url}}


def translated(sent, forwarded):
    question = {"type": "input_text", "text": "What is this?"}
    return through(responses([user([question, sent])]), chat([user([question | {"type": "text"}, forwarded])]))


@pytest.mark.parametrize(
    ("sent", "forwarded", "words"),
    [
        (IMAGE, chat_image(""), "no data"),
        (IMAGE, chat_image(BASE64), "data: prefix"),
        ({"type": "input_image", "file_id": "file-7"}, chat_image("file-7"), "file_id"),
        (FILE, {"type": "file", "file": {"file_id": LINK}}, "file_url"),
        (FILE, {"type": "file", "file": {"file_data": LINK}}, "a field that takes base64 data"),
    ],
)
def test_an_attachment_that_the_upstream_cannot_read(sent, forwarded, words):
    assert words in only(translated(sent, forwarded), "gateway-changed-input")


def test_a_gateway_may_fetch_a_link():
    assert serious(translated(IMAGE | {"image_url": LINK}, chat_image())) == []


def test_a_part_that_was_not_translated():
    assert "input_image" in only(translated(IMAGE, IMAGE), "content-part-of-other-protocol")


def test_a_lost_detail_has_chats_own_path():
    message = only(translated(IMAGE | {"detail": "high"}, chat_image()), "gateway-dropped-input", "warning")
    assert "messages[0].content[1].image_url.detail" in message


def test_parts_that_were_made_into_text():
    parts = [{"type": "input_text", "text": "What is this?"}]
    only(through(responses([user(parts)]), chat(json.dumps(parts))), "gateway-changed-input")


class TestAToolsImage:
    def forwarded_as(self, result, *later):
        history = [user("Look."), assistant(None) | {"tool_calls": [CHAT_CALL]}, chat_output(CHAT_CALL, result)]
        return through(responses([user("Look."), CALL, function_output(CALL, [IMAGE])]), chat([*history, *later]))

    @pytest.mark.parametrize("result", ["", "See the next message."])
    def test_may_go_as_the_users_with_a_caption(self, result):
        assert serious(self.forwarded_as(result, user([{"type": "text", "text": "From get:"}, chat_image()]))) == []

    def test_has_no_place_in_a_tool_message(self):
        assert "only text" in only(self.forwarded_as([chat_image()]), "gateway-changed-input", "warning")
