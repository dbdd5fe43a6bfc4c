from collections import Counter

import pytest

from tapdiff.analysis.findings.options import Thresholds
from tapdiff.tap.errors import TapdiffError
from tests.support.comparing import compared, numbers, serious
from tests.support.hard_runs import hard_runs
from tests.support.traffic import (
    api_error,
    assistant,
    chat_call,
    chat_output,
    chat_tool,
    completion,
    function_call,
    function_output,
    on_chat,
    on_responses,
    response,
    system,
    tool,
    user,
)


def chats(*prompts):
    return [on_chat(prompt, completion("Fine.")) for prompt in prompts]


def responses(*prompts):
    return [on_responses(prompt, response("Good."), store=False) for prompt in prompts]


@pytest.mark.parametrize("seed", range(3))
def test_hard_runs_pair_rightly(seed):
    (before, labels_before), (after, labels_after) = hard_runs(seed, 200)
    result = compared(before, after, thresholds=Thresholds(min_paired=0.9))  # the runs have added and missing calls
    made = [(labels_before[pair.before.id], labels_after[pair.after.id]) for pair in result.pairs]
    made = [labels for labels in made if labels != (None, None)]
    right = sum(one == another for one, another in made)
    possible = Counter(filter(None, labels_before.values())) & Counter(filter(None, labels_after.values()))
    assert possible.total() > 800
    assert right >= 0.99 * len(made)
    assert right >= 0.99 * possible.total()
    assert [finding.rule for finding in result.findings if result.fails(finding)] == []


def test_calls_pair_by_what_they_ask_not_by_position():
    result = compared(chats("Alpha?", "Beta?", "Gamma?"), responses("Gamma?", "Alpha?", "Beta?"))
    assert numbers(result) == [(1, 2), (2, 3), (3, 1)]
    assert {pair.matched_by for pair in result.pairs} == {"same request"}


def test_one_unpaired_call_in_twenty_is_a_warning():
    prompts = [f"Where is order {number}?" for number in range(20)]
    assert serious(compared(chats(*prompts), responses(*prompts[1:]))) == {"calls-unpaired": "warning"}


def test_repeated_prompts_pair_in_order():
    assert numbers(compared(chats("Hi", "Hi", "Hi"), responses("Hi", "Hi", "Hi"))) == [(1, 1), (2, 2), (3, 3)]


def test_an_id_that_both_runs_hold_tells_prompts_apart_while_timestamps_do_not():
    before = chats("At 10:00:01, open 5f3a9c0d11", "At 10:00:02, open 77aa01bc42")
    after = responses("At 11:30:00, open 77aa01bc42", "At 11:30:09, open 5f3a9c0d11")
    result = compared(before, after)
    assert numbers(result) == [(1, 2), (2, 1)]
    assert result.pairs[0].matched_by == "same steps, timestamps and ids aside"
    assert serious(result) == {}


@pytest.mark.parametrize("template", ["Where is order {}?", "Trace ticket 5f3a9c0d1{}."])
def test_a_missing_call_and_an_added_one_are_not_guessed_to_be_a_pair(template):
    result = compared(chats(*map(template.format, (1, 2, 3, 4))), responses(*map(template.format, (1, 2, 3, 9))))
    assert numbers(result) == [(1, 1), (2, 2), (3, 3)]
    assert [call.number for call in result.unpaired] == [4, 4]
    assert serious(result) == {"too-few-pairs": "error"}


@pytest.mark.parametrize(
    ("one", "another"),
    [
        ("Please list three uses of a brick in a garden.", "Please list four uses of a brick in a garden."),
        ("请告诉我明天北京的天气怎么样", "请告诉我后天北京的天气怎么样"),
        ("What is 12 plus 30?", "What is 12 plus 30? Think first, then use the tool."),
    ],
)
def test_an_edited_prompt_pairs_with_its_clear_nearest_and_the_edit_is_reported(one, another):
    result = compared(chats("Something else entirely", one), responses(another, "Something else entirely"))
    assert numbers(result) == [(1, 2), (2, 1)]
    assert result.pairs[1].matched_by == "similar opening"
    assert serious(result) == {"message-changed": "error"}


def test_a_prompt_that_quotes_an_earlier_answer_pairs_although_the_answers_differ():
    drafts = "Roses are red and tall.", "Tulips bloom early in spring."
    before = [on_chat("Draft a line.", completion(drafts[0])), *chats(f"Translate: {drafts[0]}")]
    after = [on_responses("Draft a line.", response(drafts[1]), store=False), *responses(f"Translate: {drafts[1]}")]
    result = compared(before, after)
    assert numbers(result) == [(1, 1), (2, 2)]
    assert serious(result) == {}


def test_equal_questions_to_different_agents_pair_by_their_edited_system_prompts():
    before = [
        on_chat([system(f"You are the {role} of a shop."), user("Hi")], completion("A")) for role in ("cook", "clerk")
    ]
    after = [
        on_responses("Hi", response("A"), instructions=f"You are the {role} of a store.") for role in ("clerk", "cook")
    ]
    assert numbers(compared(before, after)) == [(1, 2), (2, 1)]


@pytest.mark.parametrize(
    ("label", "options"),
    [
        (lambda name: {"wire": {"request_headers": [("X-Tapdiff-Pair", name)]}}, {}),
        (lambda name: {"metadata": {"tapdiff_pair": name}}, {}),
        (lambda name: {"metadata": {"case": name}}, {"pair_by": "case"}),
    ],
)
def test_a_pairing_key_overrules_the_prompts(label, options):
    before = [
        on_chat(text, completion("A"), **label(name)) for text, name in (("One", "a"), ("Two", "b"), ("Six", "c"))
    ]
    after = [
        on_responses(text, response("A"), **label(name)) for text, name in (("One", "b"), ("Two", "a"), ("Six", "d"))
    ]
    result = compared(before, after, **options)
    assert numbers(result) == [(1, 2), (2, 1)]
    assert result.pairs[0].matched_by == "same pairing key"


def test_a_pairing_key_that_no_call_has_is_refused():
    with pytest.raises(TapdiffError, match="cannot pair by x-tset"):
        compared(chats("Hi"), responses("Hi"), pair_by="x-tset")


def test_a_replay_pairs_with_the_call_that_it_names():
    before = chats("Hi", "Hi")
    after = [on_chat("Hi", completion("A"), {"request_headers": [("x-tapdiff-replay-of", x.id)]}) for x in before[::-1]]
    assert numbers(compared(before, after)) == [(1, 2), (2, 1)]


def test_a_retried_call_pairs_by_its_last_attempt():
    failed = on_responses("Hi", api_error(), {"status": 500}, store=False)
    result = compared(chats("Hi"), [failed, *responses("Hi")])
    assert numbers(result) == [(1, 2)]
    assert result.passed


def test_an_extra_tool_round_is_left_unpaired_and_is_not_the_apps_fault():
    call = chat_call("stock")
    said = [user("Any pens?"), assistant(None) | {"tool_calls": [call]}, chat_output(call, "3")]
    offered = {"tools": [chat_tool("stock"), chat_tool("search")]}
    before = [
        on_chat(said[:1], completion(None, call), **offered),
        on_chat(said, completion("Three."), **offered),
        on_chat([*said, assistant("Three."), user("Thanks")], completion("Bye."), **offered),
    ]
    search, stock = function_call("search"), function_call("stock")
    history = [user("Any pens?"), search, function_output(search, "aisle 2"), stock, function_output(stock, "3")]
    offered = {"tools": [tool("stock", strict=False), tool("search", strict=False)], "store": False}
    after = [
        on_responses(history[:1], response(search), **offered),
        on_responses(history[:3], response(stock), **offered),
        on_responses(history, response("We have 3."), **offered),
        on_responses([*history, assistant("We have 3."), user("Thanks")], response("Bye."), **offered),
    ]
    result = compared(before, after)
    assert numbers(result) == [(1, 1), (2, 3), (3, 4)]
    assert serious(result) == {"tool-calls-changed": "warning"}


@pytest.mark.parametrize(
    ("before", "after"),
    [(["Paint the fence"], ["Wie spät ist es?"]), (["Alpha?", "Beta?", "Gamma?"], ["Alpha?"])],
)
def test_little_or_nothing_compared_is_no_pass(before, after):
    result = compared(chats(*before), responses(*after))
    assert serious(result) == {"too-few-pairs": "error"}
    assert not result.passed


def in_test(name, prompt, answer="Fine.", **settings):
    return on_chat(prompt, completion(answer), wire={"request_headers": [("x-tapdiff-test", name)]}, **settings)


def test_two_tests_with_one_prompt_do_not_cross():
    before = [in_test("cold", "Hello?", temperature=0), in_test("warm", "Hello?", temperature=1)]
    after = [in_test("warm", "Hello?", temperature=0), in_test("cold", "Hello?", temperature=1)]
    result = compared(before, after)
    assert numbers(result) == [(1, 2), (2, 1)]
    assert not result.passed


def test_a_renamed_test_pairs_by_content():
    before = [in_test("kept", "Alpha?"), in_test("old", "Alpha?"), in_test("older", "Beta?")]
    after = [in_test("newer", "Beta?"), in_test("new", "Alpha?"), in_test("kept", "Alpha?")]
    result = compared(before, after)
    assert (numbers(result), serious(result)) == ([(1, 3), (2, 2), (3, 1)], serious(compared(before, before)))


def test_moved_tests_with_one_prompt_pair_by_their_names():
    before = [in_test(f"old.py::{name}", "Hello?", temperature=0) for name in ("test_one", "test_two")]
    after = [in_test(f"new.py::{name}", "Hello?", temperature=1) for name in ("test_two", "test_one")]
    assert numbers(compared(before, after)) == [(1, 2), (2, 1)]


def test_a_capture_without_tests_pairs_with_one_that_has_them():
    after = [in_test("b", "Beta?"), in_test("a", "Alpha?")]
    assert numbers(compared(chats("Alpha?", "Beta?"), after)) == [(1, 2), (2, 1)]


def test_a_call_that_left_one_test_and_came_to_another_is_unpaired():
    before = [in_test("a", "Alpha?"), in_test("a", "Shared?"), in_test("b", "Beta?")]
    after = [in_test("a", "Alpha?"), in_test("b", "Shared?"), in_test("b", "Beta?")]
    assert numbers(compared(before, after)) == [(1, 1), (3, 3)]


def test_a_rewritten_prompt_pairs_by_its_test_and_fails():
    result = compared([in_test("a", "Where is my parcel?")], [in_test("a", "Summarise this contract.")])
    assert [pair.matched_by for pair in result.pairs] == ["same test"]
    assert not result.passed


def test_similar_prompts_pair_within_their_tests():
    def run(ending, *names):
        prompts = (f"Where is the parcel that I ordered {ending}", f"Write a short poem about the sea {ending}")
        return [in_test(name, prompt) for name in names for prompt in prompts]

    assert numbers(compared(run("today", "a", "b"), run("now", "b", "a"))) == [(1, 3), (2, 4), (3, 1), (4, 2)]


def test_a_follow_up_continues_the_conversation_of_its_own_test():
    short = [in_test("short", "Hello?")]
    long = [in_test("long", "Hello?"), in_test("long", [user("Hello?"), assistant("Fine."), user("Sure?")])]
    result = compared(short + long, long + short)
    assert numbers(result) == [(1, 3), (2, 1), (3, 2)]
    assert {pair.matched_by for pair in result.pairs} == {"same request", "same conversation, same message"}


def test_a_new_test_is_a_warning():
    before = [in_test("a", "Alpha?")]
    result = compared(before, [in_test("a", "Alpha?"), in_test("b", "Beta?")])
    assert (result.passed, serious(result)) == (True, {"calls-unpaired": "warning"})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([("a", "Alpha?"), ("b", "Beta?")], [("a", "Alpha?")]),
        ([("a", "Alpha?")], [("a", "Alpha?"), ("a", "Beta?")]),
        ([("", "Alpha?")], [("a", "Alpha?"), ("b", "Beta?")]),
        ([("a", "Alpha?"), ("b", "Beta?")], [("a", "Alpha?"), ("c", "Something else")]),
    ],
    ids=["test removed", "call added to a test", "no tests before", "test replaced"],
)
def test_other_unpaired_calls_of_tests_leave_the_run_inconclusive(before, after):
    result = compared(*([in_test(*call) for call in calls] for calls in (before, after)))
    assert serious(result)["too-few-pairs"] == "error"


@pytest.mark.parametrize(("test", "is_quiet"), [("fixture greeting", True), ("test_greeting", False)])
def test_only_a_shared_fixture_may_run_more_or_less_often(test, is_quiet):
    once, twice = ([in_test(test, "Write a greeting.") for _ in range(count)] for count in (1, 2))
    assert [not serious(compared(*runs)) for runs in ((once, twice), (twice, once))] == [is_quiet, is_quiet]
    assert serious(compared(once, [in_test(test, "Write a greeting."), in_test(test, "Delete the shop.")]))
