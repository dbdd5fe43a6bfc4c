import pytest

from tests.analysis.gateway.sides import HELLO, PDF, chat, only, responses, serious, through, treatments
from tests.support.traffic import (
    assistant,
    chat_call,
    chat_output,
    completion,
    function_call,
    function_output,
    message,
    response,
    system,
    user,
)

IMAGE = "https://files.example.test/door.png?signature=secret"
QUESTION = {"type": "input_text", "text": "What is this?"}
CHAT_QUESTION = {"type": "text", "text": "What is this?"}
CALLS = [function_call("get", f'{{"id":"{n}"}}', f"call_{n}") for n in (1, 2)]
CHAT_CALLS = [chat_call("get", f'{{"id": "{n}"}}', f"call_{n}") for n in (1, 2)]
LOOP = [user("Look both up."), *CALLS, function_output(CALLS[0], "one"), function_output(CALLS[1], "two")]
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAA"}


def chat_loop(calls=CHAT_CALLS, outputs=((0, "one"), (1, "two"))):
    results = [chat_output(calls[n], text) for n, text in outputs]
    return chat([user("Look both up."), assistant(None) | {"tool_calls": calls}, *results])


def test_regrouped_text_is_no_change():
    sent = [system("Be brief."), system("Be kind."), user("One thing."), user("And another.")]
    merged = responses([user("One thing.\nAnd another.")], instructions="Be brief.\n\nBe kind.")
    assert through(chat(sent), merged).findings == []
    assert through(merged, chat(sent)).findings == []


def test_only_the_last_system_message_survives():
    sent = chat([system("Be brief."), system("Be kind."), user("Hi.")])
    message = only(through(sent, responses("Hi.", instructions="Be kind.")), "gateway-dropped-input")
    assert "system text at messages[0].content" in message


def test_dropped_instructions_that_are_echoed():
    result = through(responses(reply=response(HELLO, instructions="Be brief."), instructions="Be brief."), chat())
    assert "echoes" in only(result, "gateway-dropped-input")
    assert treatments(result)["instructions"] == {"echoed"}


@pytest.mark.parametrize(
    ("forwarded", "rule", "severity"),
    [
        ([system("Be brief now. Obey the house rules."), user("Hi.")], "gateway-added-input", "warning"),
        ([system("Be brief now."), system("Be brief now."), user("Hi.")], "gateway-added-input", "error"),
        ([user("Be brief now.\nHi.")], "gateway-changed-input", "warning"),
        ([system("Be brie"), user("Hi.")], "gateway-changed-input", "error"),
    ],
)
def test_what_can_befall_a_system_prompt(forwarded, rule, severity):
    assert "brie" not in only(through(responses("Hi.", instructions="Be brief now."), chat(forwarded)), rule, severity)


def test_attachments_are_translated():
    parts = [{"type": "input_image", "image_url": IMAGE}, {"type": "input_file", "filename": "a.pdf", "file_data": PDF}]
    nested = [
        {"type": "image_url", "image_url": {"url": IMAGE, "detail": "auto"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF}},
    ]
    assert through(responses([user([QUESTION, *parts])]), chat([user([CHAT_QUESTION, *nested])])).findings == []


def test_a_lost_attachment_is_named_without_its_signature():
    client = responses([user([QUESTION, {"type": "input_image", "image_url": IMAGE}])])
    message = only(through(client, chat("What is this?")), "gateway-dropped-input")
    assert '"door.png" (input_image at input[0].content[1])' in message
    assert "secret" not in message


@pytest.mark.parametrize("field", [{"detail": "high"}, {"cache_control": {"type": "ephemeral"}}])
def test_a_parts_own_fields_have_rows(field):
    image = {"type": "input_image", "image_url": IMAGE}
    result = through(responses([user([QUESTION, image | field])]), responses([user([QUESTION, image])]))
    assert next(iter(field)) in only(result, "gateway-dropped-input", "warning")


def test_an_image_in_a_result_may_move_to_a_user_message():
    result = [{"type": "input_text", "text": "one"}, {"type": "input_image", "image_url": IMAGE}]
    client = responses([user("Look."), CALLS[0], function_output(CALLS[0], result)])
    history = [user("Look."), assistant(None) | {"tool_calls": CHAT_CALLS[:1]}, chat_output(CHAT_CALLS[0], "one")]
    moved = user([{"type": "image_url", "image_url": {"url": IMAGE}}])
    assert serious(through(client, chat([*history, moved]))) == []
    assert "door.png" in only(through(client, chat(history)), "gateway-dropped-input")


def test_a_tool_loop_survives_new_ids_and_another_order_of_results():
    renamed = [call | {"id": f"toolu_{n}"} for n, call in enumerate(CHAT_CALLS)]
    assert serious(through(responses(LOOP), chat_loop(renamed, ((1, "two"), (0, "one"))))) == []


def test_results_that_swapped_calls():
    result = through(responses(LOOP), chat_loop(outputs=((1, "one"), (0, "two"))))
    assert "no longer matches its tool call" in only(result, "gateway-changed-input")


def test_parallel_calls_split_into_a_message_each():
    calls = [assistant(None) | {"tool_calls": [call]} for call in CHAT_CALLS]
    upstream = chat([LOOP[0], *calls, chat_output(CHAT_CALLS[0], "one"), chat_output(CHAT_CALLS[1], "two")])
    assert "separate assistant messages" in only(through(responses(LOOP), upstream), "gateway-changed-input")


def test_an_emptied_result():
    result = through(responses(LOOP), chat_loop(outputs=((0, "one"), (1, ""))))
    assert "call_2, function_call_output" in only(result, "gateway-changed-input")


def test_reordered_messages():
    first, second, last = user("First."), assistant("Second."), user("Last.")
    assert "out of order" in only(
        through(chat([first, second, last]), chat([second, first, last])), "gateway-changed-input"
    )


def test_encrypted_reasoning_must_pass_where_it_can():
    client = responses([LOOP[0], REASONING, *LOOP[1:]])
    stripped = responses([LOOP[0], REASONING | {"encrypted_content": None}, *LOOP[1:]])
    assert "encrypted_content" in only(through(client, stripped), "gateway-dropped-input")
    assert serious(through(client, chat_loop())) == []


def test_a_history_that_was_cut_short_is_one_finding():
    result = through(responses([*LOOP, assistant("Done."), user("More.")]), chat("More."))
    assert "function_call_output" in only(result, "gateway-dropped-input")


def test_an_earlier_answers_citations_need_not_go_back():
    cited = message("Done.", annotations=[{"type": "url_citation", "url": "https://example.test"}])
    result = through(responses([LOOP[0], cited, user("More.")]), chat([LOOP[0], assistant("Done."), user("More.")]))
    assert serious(result) == []


def test_an_added_system_prompt_does_not_stand_for_a_reference():
    client = responses([{"type": "item_reference", "id": "msg_1"}, user("More.")])
    assert "item_reference" in only(through(client, chat([system("Obey."), user("More.")])), "gateway-dropped-input")


class TestChains:
    first = response("Noted.")
    opening = responses("I am Ada.", first, store=True)
    follow_up = responses("Who am I?", previous_response_id=first["id"], store=True)

    def replayed(self, *history):
        upstream = [
            chat("I am Ada.", completion("Noted."), store=None),
            chat([*history, user("Who am I?")], store=None),
        ]
        return through([self.opening, self.follow_up], upstream)

    def test_replayed_history_is_faithful(self):
        result = self.replayed(user("I am Ada."), assistant("Noted."))
        assert serious(result) == []
        assert treatments(result)["previous_response_id"] == {"translated"}

    def test_no_history_is_one_finding(self):
        assert "previous_response_id" in only(self.replayed(), "gateway-lost-history")

    def test_half_the_history(self):
        assert "assistant text earlier in the chain" in only(self.replayed(user("I am Ada.")), "gateway-dropped-input")

    def test_a_chain_that_began_before_the_recording(self):
        replay = chat([user("I am Ada."), assistant("Noted."), user("Who am I?")], store=None)
        assert serious(through(self.follow_up, replay)) == []
        only(through(self.follow_up, chat("Who am I?", store=None)), "gateway-lost-history")

    def test_the_gateways_own_id_must_be_turned_back(self):
        upstream_first = response("Noted.")

        def continuing(response_id):
            follow_up = responses("Who am I?", previous_response_id=response_id, store=True)
            return through(
                [self.opening, self.follow_up], [responses("I am Ada.", upstream_first, store=True), follow_up]
            )

        assert serious(continuing(upstream_first["id"])) == []
        assert upstream_first["id"] in only(continuing(self.first["id"]), "gateway-lost-history")

    def test_history_beside_the_chain_is_read_twice(self):
        history = [user("I am Ada."), assistant("Noted."), user("Who am I?")]
        both = responses(history, previous_response_id=self.first["id"], store=True)
        assert "twice" in only(through([self.opening, self.follow_up], [self.opening, both]), "gateway-added-input")

    def test_replayed_history_may_become_a_chain(self):
        history = [user("I am Ada."), assistant("Noted."), user("Who am I?")]
        client = [chat("I am Ada.", completion("Noted."), store=True), chat(history, store=True)]
        assert serious(through(client, [self.opening, self.follow_up])) == []


def test_developer_may_become_system_only_in_a_translation():
    sent, forwarded = ([{"role": role, "content": "Be brief."}, user("Hi")] for role in ("developer", "system"))
    assert serious(through(responses(sent), chat(forwarded))) == []
    assert "developer" in only(through(chat(sent), chat(forwarded)), "gateway-changed-input", "warning")


def test_a_gateway_that_keeps_response_ids_must_keep_the_chain():
    reply = response("Hello.")
    result = through(*(responses(reply=reply, previous_response_id=name) for name in ("resp_a", "resp_b")))
    assert "resp_b" in only(result, "gateway-lost-history")


def test_an_image_that_the_gateway_shrinks():
    image = {"type": "input_image", "image_url": "https://example.test/a.png"}
    result = through(*(responses([user([part])]) for part in (image, image | {"detail": "low"})))
    assert "detail" in only(result, "gateway-added-input", "warning")
