from datetime import datetime

import pytest

from tapdiff.serve.matching import PromptMatcher
from tapdiff.tap.exchange import header
from tests.support import traffic as t
from tests.support.playback import ask, player_of

SYSTEM = t.system("You are the order assistant of a bookshop. Be brief.")
TRACK = t.chat_call("track", call_id="call_1")
SHIPPED = '{"order": "A-1", "status": "shipped", "eta_days": 3}'
TALK = [t.user("Where is A-1?"), t.assistant("In Leeds."), t.user("And when does it come?")]
ONE_ID, ANOTHER_ID = "3fa85f64-5717-4562-b3fc-2c963f66afa6", "9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d"
NOW = datetime.now()


def picture(name):
    return t.user([{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": name}}])


def tracked(result, call=TRACK):
    return [t.user("Where is A-1?"), t.assistant(None) | {"tool_calls": [call]}, t.chat_output(call, result)]


def outcome(recorded, asked, answer="On Friday.", **options):
    call = ask(player_of(t.on_chat(recorded, t.completion(answer)), **options), "chat", asked)
    if call.status != 200:
        assert (call.status, call.response.error.code) == (400, "no_recorded_answer")
        return None
    assert call.response.output_text == answer
    return header(call.response_headers, "x-tapdiff-match")


@pytest.mark.parametrize(
    ("recorded", "asked"),
    [
        ([SYSTEM, *TALK], [SYSTEM | {"role": "developer"}, *TALK]),
        ("Hi", [t.user([{"type": "text", "text": "Hi"}])]),
        (tracked(SHIPPED), tracked('{"eta_days":3,"status":"shipped","order":"A-1"}', TRACK | {"id": "other"})),
    ],
)
def test_spelling_is_no_difference(recorded, asked):
    assert outcome(recorded, asked) == "exact"


NEAR = {
    "lost system prompt": ([SYSTEM, *TALK], TALK),
    "half of the system prompt": ([SYSTEM, t.system("Never promise a date."), *TALK], [SYSTEM, *TALK]),
    "system prompt twice": ([SYSTEM, *TALK], [SYSTEM, SYSTEM, *TALK]),
    "edited system prompt": ([SYSTEM, *TALK], [t.system(SYSTEM["content"] + " Be kind."), *TALK]),
    "system prompt as the user's": ([SYSTEM, *TALK], [t.user(SYSTEM["content"]), *TALK]),
    "date in the system prompt": ([t.system("It is 2020-01-05."), *TALK], [t.system("It is 2021-02-06."), *TALK]),
    "lost history": (TALK, TALK[2:]),
    "history twice": (TALK, TALK[:2] + TALK),
    "lost picture": ([picture("https://example.test/a.png")], "What is it?"),
    "spacing": ("Where is\n\nA-1?", "Where is A-1?"),
    "timestamp": ("[2020-01-05T10:00:00Z] Hi", "[2021-02-06T11:12:13Z] Hi"),
    "today": ("It is 10:30 on 2020-01-05. Hi", f"It is {NOW:%H:%M} on {NOW:%Y-%m-%d}. Hi"),
    "request id": (f"Hi (request {ONE_ID})", f"Hi (request {ANOTHER_ID})"),
    "result a little different": (tracked(SHIPPED), tracked(SHIPPED.replace("3", "4"))),
    "result as Python prints it": (tracked(SHIPPED), tracked(SHIPPED.replace('"', "'"))),
}
OTHER = {
    "one character": ("What is 2 + 2?", "What is 2 + 3?"),
    "one word of many": ("Please cancel my order of the red book.", "Please confirm my order of the red book."),
    "date that is asked about": ("Which weekday was 2020-01-05?", "Which weekday was 2020-01-06?"),
    "time that is asked about": ("Is the shop open at 10:30?", "Is the shop open at 23:30?"),
    "another conversation": (TALK, [t.user("Where is B-2?"), *TALK[1:]]),
    "another earlier answer": (TALK, [TALK[0], t.assistant("It was never sent."), TALK[2]]),
    "history that was never seen": (TALK[2:], TALK),
    "another job": ([SYSTEM, *TALK], [t.system("Say whether this is abusive."), *TALK]),
    "question in the system prompt": (
        [t.system("Add up the numbers 2 and 2.")],
        [t.system("Add up the numbers 2 and 3.")],
    ),
    "a job that was never given": (TALK, [t.system("Translate into French."), *TALK]),
    "a picture that was never seen": (
        "Hi",
        [t.user([{"type": "image_url", "image_url": {"url": "a:b"}}]), t.user("Hi")],
    ),
    "another picture": ([picture("https://example.test/a.png")], [picture("https://example.test/b.png")]),
    "tool failed": (tracked(SHIPPED), tracked("Error: no connection")),
    "other arguments": (tracked(SHIPPED), tracked(SHIPPED, t.chat_call("track", '{"id":"8"}'))),
    "before the tool ran": (tracked(SHIPPED), "Where is A-1?"),
    "after the tool ran": ("Where is A-1?", tracked(SHIPPED)),
}


@pytest.mark.parametrize("case", NEAR)
def test_a_near_request_is_answered_unless_exact_is_asked_for(case):
    assert outcome(*NEAR[case]) == "near"
    assert outcome(*NEAR[case], exact=True) is None


@pytest.mark.parametrize("case", OTHER)
def test_another_prompt_gets_no_answer(case):
    assert outcome(*OTHER[case]) is None


def test_an_id_that_the_answer_quotes_is_the_question_unless_the_team_calls_it_volatile():
    recorded, asked, answer = f"Where is {ONE_ID}?", f"Where is {ANOTHER_ID}?", f"{ONE_ID} is in Leeds."
    assert outcome(recorded, asked, answer) is None
    assert outcome(recorded, asked, answer, volatile=["[0-9a-f-]{36}"]) == "near"


def test_a_timestamp_is_the_question_where_the_answer_is_a_time():
    assert outcome("2020-01-05T10:00:00Z in Tokyo?", "2020-01-05T11:00:00Z in Tokyo?", "19:00") is None


def test_the_refusal_names_the_nearest_call():
    player = player_of(*(t.on_chat(text, t.completion("?")) for text in ("Hello there", "Where is A-1?", "Goodbye")))
    message = ask(player, "responses", "Where is A-2?").response.error.message
    assert "#2, but the user's last message differs" in message
    assert '"Where is A-1?"' in message


def test_system_prompts_that_vary_are_part_of_the_question():
    def into(language):
        return [t.system(f"Translate what the user says into {language}, and say nothing else."), t.user("Hello")]

    player = player_of(t.on_chat(into("French"), t.completion("Salut")), t.on_chat(into("Dutch"), t.completion("Hoi")))
    assert ask(player, "chat", into("Dutch")).response.output_text == "Hoi"
    assert ask(player, "chat", into("Greek")).status == 400


@pytest.mark.parametrize("count", [3, 80])
@pytest.mark.parametrize("system", [[SYSTEM], []])
def test_equal_prompts_get_their_answers_in_turn_and_then_again(count, system):
    player = player_of(*(t.on_chat([SYSTEM, t.user("A number?")], t.completion(str(n))) for n in range(count)))
    answers = [ask(player, "responses", [*system, t.user("A number?")]).response.output_text for _ in range(2 * count)]
    assert answers == [str(n) for n in range(count)] * 2


def test_settings_tell_equal_prompts_apart():
    player = player_of(
        t.on_chat("Hi", t.completion("plain")),
        t.on_chat("Hi", t.completion("{}"), response_format={"type": "json_object"}),
    )
    assert ask(player, "responses", "Hi", text={"format": {"type": "json_object"}}).response.output_text == "{}"


SHAPE = {"name": "order", "schema": t.schema("id")}
AS_ASKED = {"tools": [t.tool("track")], "text": {"format": {"type": "json_schema"} | SHAPE}}


@pytest.mark.parametrize(
    ("change", "match"),
    [
        ({"model": "newer", "temperature": 0, "tool_choice": "auto"}, "exact"),
        ({"tools": []}, "near"),
        ({"tool_choice": "none"}, "near"),
        ({"text": {}}, "near"),
        ({"text": {"format": {"type": "json_schema", "name": "order", "schema": t.schema("price")}}}, "near"),
    ],
)
def test_other_tools_or_another_output_format_match_only_nearly(change, match):
    form = {"type": "json_schema", "json_schema": SHAPE}
    recorded = t.on_chat("Hi", t.completion("{}"), tools=[t.chat_tool("track")], response_format=form)
    lenient, strict = (ask(player_of(recorded, exact=on), "responses", "Hi", **AS_ASKED | change) for on in (0, 1))
    assert header(lenient.response_headers, "x-tapdiff-match") == match
    assert strict.status == (200 if match == "exact" else 400)


def test_a_schema_with_its_references_written_out_is_the_same():
    inner = t.schema("id")
    with_ref = {"type": "object", "properties": {"order": {"$ref": "#/$defs/order"}}, "$defs": {"order": inner}}
    form = {"type": "json_schema", "json_schema": {"name": "order", "schema": with_ref}}
    player = player_of(t.on_chat("Hi", t.completion("{}"), response_format=form), exact=True)
    inlined = {"type": "json_schema", "name": "order", "schema": {"type": "object", "properties": {"order": inner}}}
    assert ask(player, "responses", "Hi", text={"format": inlined}).status == 200


def test_a_tools_schema_tells_equal_prompts_apart():
    tools = {field: [t.chat_tool("extract", t.schema(field))] for field in ("name", "price")}
    player = player_of(*(t.on_chat("Hi", t.completion(field), tools=tools[field]) for field in tools))
    assert ask(player, "chat", "Hi", tools=tools["price"]).response.output_text == "price"


def test_long_results_are_compared_without_aligning_them(monkeypatch):
    words = [f"w{n}" for n in range(6_000)]
    monkeypatch.delattr("tapdiff.analysis.diff.text.Indel")
    assert outcome(tracked(" ".join(words)), tracked(" ".join(words[:-50]))) == "near"
    assert outcome(tracked(" ".join(words)), tracked(" ".join(reversed(words)))) is None


def test_the_closer_tool_result_wins():
    late = SHIPPED.replace("shipped", "delayed")
    player = player_of(
        t.on_chat(tracked(SHIPPED), t.completion("Soon")), t.on_chat(tracked(late), t.completion("Late"))
    )
    assert ask(player, "chat", tracked(late.replace("3", "9"))).response.output_text == "Late"


def many_conversations(count):
    for n in range(count):
        opening = [t.user(f"Cancel order {n}.")]
        yield t.on_chat([SYSTEM, *opening], t.completion("Sure?"))
        yield t.on_chat([SYSTEM, *opening, t.assistant("Sure?"), t.user("Yes")], t.completion(f"Cancelled {n}."))


def test_a_follow_up_that_lost_its_history_continues_what_was_just_played():
    player = player_of(*many_conversations(100))
    ask(player, "chat", [SYSTEM, t.user("Cancel order 77.")])
    assert ask(player, "chat", [SYSTEM, t.user("Yes")]).response.output_text == "Cancelled 77."


def test_a_near_lookup_scores_few_recordings_however_many_there_are(monkeypatch):
    player, scored, score = player_of(*many_conversations(500)), [], PromptMatcher.score
    monkeypatch.setattr(PromptMatcher, "score", lambda *arguments: scored.append(1) or score(*arguments))
    call = ask(player, "chat", [t.user("Cancel order 432."), t.assistant("Sure?"), t.user("Yes")])
    assert call.response.output_text == "Cancelled 432."
    assert 0 < len(scored) < 50
