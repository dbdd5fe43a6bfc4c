"""What the page holds. tests/browser shows how it is drawn."""

import json
import random
import re
from itertools import batched

import msgspec
import pytest

from tapdiff.analysis.compare import canary
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.report import html as page
from tapdiff.analysis.report.curl import curl_command
from tapdiff.analysis.report.html import calls, render_html, sections, view
from tapdiff.analysis.report.html.alignment import align
from tapdiff.analysis.report.html.interning import PageTexts
from tests.support import traffic as t
from tests.support.pages import PageData, checked, compared, stored, text_everywhere, through_gateway


def filler(seed, words=300):
    chance = random.Random(seed)
    return " ".join(f"{chance.random():.6f}" for _ in range(words))


def test_a_shared_page_holds_no_prompt_or_answer(tmp_path):
    result = compared(tmp_path, text_everywhere("Zanzibar one"), text_everywhere("Zanzibar two"))
    assert "Zanzibar" in render_html(result)
    shared = render_html(result, content=False)
    assert "Zanzibar" not in shared
    assert len(PageData(shared).detailed) == 6


def test_captured_text_cannot_end_the_script_element(tmp_path):
    words = "</script><!--<script>"
    html = render_html(checked(tmp_path, *text_everywhere(words, words)))
    assert (html.count("<script"), html.count("</script"), html.count("<!--")) == (3, 3, 0)


def test_bodies_and_the_curl_line_are_exact(tmp_path):
    sent = t.on_responses(f"It's {filler(1)}, 订单, {filler(2)}", t.response("Yes."))
    data = PageData(render_html(checked(tmp_path, sent)))
    call = data.call(0)
    assert data.text(call["request"]["body"]).encode() == sent.request_body
    assert data.text(call["response"]["body"]).encode() == sent.response_body
    assert data.text(call["curl"]) == curl_command(sent)


def test_a_text_that_begins_like_an_earlier_one_is_cut_as_if_it_were_the_first():
    def pieces(texts, text):
        ranges = texts.whole(text)
        return [texts.pieces.values[start + n] for start, count in batched(ranges, 2) for n in range(count)]

    chance, texts, text = random.Random(1), PageTexts(content=True), ""
    for _ in range(60):
        added = "".join(chance.choices('a,"', [60, 1, 1], k=6000))
        text = text[: chance.randint(len(text) // 2, len(text))] + added
        assert pieces(texts, text) == pieces(PageTexts(content=True), text)
        assert "".join(pieces(texts, text)) == text


def test_history_that_is_sent_again_is_held_once(tmp_path):
    messages, exchanges = [], []
    for turn in range(40):
        messages.append(t.user(filler(turn, 1000)))
        exchanges.append(t.on_chat(messages, t.completion(f"Noted {turn}.")))
        messages.append(t.assistant(f"Noted {turn}."))
    html = render_html(checked(tmp_path, *exchanges))
    assert len(PageData(html).detailed) == 40
    assert len(html) < sum(len(one.request_body) for one in exchanges) / 5


def test_a_huge_body_is_shortened_but_stays_json(tmp_path):
    sent = t.on_responses('é"\\' * calls.LONGEST_BODY, t.response("Yes."), temperature=0)
    data = PageData(render_html(checked(tmp_path, sent)))
    call = data.call(0)
    body = json.loads(data.text(call["request"]["body"]))
    assert (body["temperature"], call["request"]["clipped"], "curl" in call) == (0, True, False)
    assert body["input"].endswith("more characters left out)")


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Only the last call has a fault."""
    healthy = [t.on_chat(filler(n), t.completion("Fine.")) for n in range(199)]
    return checked(tmp_path_factory.mktemp("crowded"), *healthy, t.on_chat("Last?", t.api_error(), {"status": 400}))


def test_a_full_page_keeps_the_worst_and_says_what_it_left_out(crowded, monkeypatch):
    monkeypatch.setattr(page, "MOST_BYTES", 300_000)
    html = render_html(crowded)
    data = PageData(html)
    assert len(json.dumps(data.data, separators=(",", ":"))) < 300_000
    assert len(data.turns) == 200
    assert 200 in data.detailed
    assert 150 not in data.detailed
    assert f"the worst {len(data.detailed)} of 200 turns" in html
    assert "tapdiff show run N" in html


def test_a_conversation_that_overflows_the_page_is_not_aligned_again_from_its_start(tmp_path, monkeypatch):
    messages, exchanges, aligned = [], [], []
    for turn in range(40):
        exchanges.append(t.on_chat([*messages, t.user(filler(turn))], t.completion(f"Noted {turn}.")))
        messages += [t.user(filler(turn)), t.assistant(f"Noted {turn}.")]
    monkeypatch.setattr(page, "MOST_BYTES", 200_000)
    monkeypatch.setattr(sections, "align", lambda shown, *rest: aligned.append(shown[0].call) or align(shown, *rest))
    data = PageData(render_html(checked(tmp_path, *exchanges)))
    assert 1 < len(data.detailed) < 40
    assert [call.number for call in aligned].count(1) == 1


def test_the_chosen_calls_are_there_whatever_the_room(crowded, monkeypatch):
    monkeypatch.setattr(page, "MOST_BYTES", 0)
    data = PageData(render_html(crowded, first=crowded.sides[0].capture.calls[149:151]))
    assert (data.detailed, data.data["start"], data.data["unlisted"]) == ({150, 151}, "150", 198)


def test_a_long_stream_keeps_every_time_and_the_ends_of_its_deltas(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MOST_BYTES", 200_000)
    result = checked(tmp_path, t.on_chat("Go on.", t.chat_chunks(t.completion("word" * 2000))))
    (deltas,) = (run for run in PageData(render_html(result)).call(0)["runs"] if run["type"] == "delta.content")
    assert len(deltas["times"]) == 2000
    assert [data is not None for data in (deltas["data"][0], deltas["data"][1000], deltas["data"][-1])] == [1, 0, 1]


def test_a_gateways_retries_stand_beside_the_one_client_call(tmp_path):
    client = t.on_responses("Hello?", t.response("Hi."))
    upstream = [t.on_chat("Hello?", t.api_error(), {"status": 503}), t.on_chat("Hello?", t.completion("Hi."))]
    data = PageData(render_html(through_gateway(tmp_path, [client], upstream)))
    assert [turn["calls"] for turn in data.turns] == [[[1], [2, 1]]]
    assert data.texts(0, "answer") == [["Hi.", "Hi."]]


def test_a_canary_splits_one_capture_between_the_sides(tmp_path):
    capture = stored(
        tmp_path / "run", [t.on_chat("One?", t.completion("1.")), t.on_responses("Two?", t.response("2."))]
    )
    data = PageData(render_html(canary(capture, None, Options())))
    assert [turn["calls"] for turn in data.turns] == [[[1], []], [[], [2]]]


def test_the_scripts_types_have_the_fields_of_the_data():
    """A field with a default is not always written, so it must be optional for the type checker."""
    declarations = (page.TEMPLATES / "script" / "view.d.ts").read_text(encoding="utf-8")
    declared = {
        name: re.findall(r"^  (\w+\??):", body, re.MULTILINE)
        for name, body in re.findall(r"interface (\w+) {(.*?)^}", declarations, re.DOTALL | re.MULTILINE)
    }
    structs = {name: one for name, one in vars(view).items() if re.fullmatch(r"[A-Z]\w+View", name)}
    assert declared == {
        name: [field.name + ("" if field.required else "?") for field in msgspec.structs.fields(struct)]
        for name, struct in structs.items()
    }


def test_the_scripts_nonce_is_never_in_the_captured_text(tmp_path):
    def nonce_of(html):
        return re.search(r"script-src 'nonce-([^']+)';", html)[1]

    first = nonce_of(render_html(checked(tmp_path / "first", t.on_chat("Hello?", t.completion("Hi.")))))
    html = render_html(checked(tmp_path / "second", t.on_chat(first, t.completion("Hi."))))
    assert first in html
    assert nonce_of(html) != first
