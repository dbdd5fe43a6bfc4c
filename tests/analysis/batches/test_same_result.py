"""Batches of any size give the result of the whole captures. The model is a seeded script."""

import random
import sys

import pytest
from msgspec.structs import replace

from tapdiff.analysis.compare.acceptance import Acceptance
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import TEST_HEADER
from tests.support import traffic as t
from tests.support.batching import WHOLE, everything, in_batches, in_segments, judged, same_in_batches
from tests.support.comparing import rules
from tests.support.hard_runs import hard_runs
from tests.support.results import render


@pytest.fixture
def stored(tmp_path):
    return lambda *runs: [in_segments(tmp_path / t.fresh("run"), list(run)) for run in runs]


def asked(question, answer="Fine.", **request):
    return t.on_responses(question, t.response(answer), **{"store": False} | request)


def in_tests(exchanges, rng):
    def header():
        return TEST_HEADER, rng.choice(["a", "a", "b", t.fresh("own")])

    return [replace(one, request_headers=[*one.request_headers, header()]) for one in exchanges]


@pytest.mark.parametrize("seed", range(4))
def test_runs_with_every_trouble_in_pairing(stored, seed):
    rng = random.Random(seed)
    (before, _), (after, _) = hard_runs(seed, 9)
    paths = stored(*(in_tests(run, rng) if seed == 3 else run for run in (before, after)))
    sizes = (1, rng.randrange(10, 60))
    assert same_in_batches(*paths, sizes=sizes).pairs
    same_in_batches(paths[1], sizes=sizes)
    same_in_batches(*paths, sizes=sizes, canary=True)


def test_a_canary_in_one_capture(stored):
    (before, _), (after, _) = hard_runs(5, 12)
    result = same_in_batches(*stored(before + after), sizes=(20,), canary=True)
    assert [side.label for side in result.sides] == ["before", "after"]


def test_a_baseline_excuses_what_varies_in_another_batch(stored):
    def run(odd):
        tools = [t.tool("look", strict=False), t.tool("find", strict=False)]
        return [asked(f"Task {n}", t.function_call("find" if n == odd else "look"), tools=tools) for n in range(5)]

    result = same_in_batches(*stored(run(None), run(1), run(4)))
    assert [finding.rule for finding in result.ignored] == ["tool-calls-changed"]


def test_rules_that_hold_a_call_against_the_rest_of_the_capture(stored):
    def cut_off(sent):
        ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        reply = t.response("Once upon", usage=t.usage(sent, 100 - sent), **ending)
        return t.on_responses(t.fresh("Tell story "), reply, store=False)

    def uncached(second):
        prompt = f"It is 12:00:{second}. " + "Be kind to the customer. " * 300
        reply = t.response("Hello.", usage=t.usage(1700, 3))
        return t.on_responses(t.fresh("Hi "), reply, instructions=prompt, store=False)

    reused = [t.on_responses(text, t.response(text, id="resp_same"), store=False) for text in ("One", "Two")]
    result = same_in_batches(*stored([cut_off(40), *map(uncached, (11, 12, 13)), *reused, cut_off(60)]))
    assert rules(result) >= {"answers-cut-at-same-count", "prompt-cache-defeated", "response-id-reused"}


def test_storage_that_one_conversation_uses_is_known_to_all(stored):
    first = t.response("One.")
    alone = t.on_responses("Alone", t.response("Yes."))
    chain = [t.on_responses("A", first), t.on_responses("B", t.response("Two."), previous_response_id=first["id"])]
    assert "stored-by-default" in rules(same_in_batches(*stored([alone])))
    assert "stored-by-default" not in rules(same_in_batches(*stored([alone, *chain])))


def test_a_prompt_that_quotes_an_answer_from_another_batch(stored):
    def run(summary):
        return [asked("Summarise it.", summary), asked("Something else."), asked(f"Translate: {summary}")]

    result = same_in_batches(*stored(run("The parcel is late again."), run("A delivery has been held up.")))
    assert (result.passed, len(result.pairs)) == (True, 3)


def test_paired_prompts_from_one_template_keep_two_others_from_pairing(stored):
    def run(*cities):
        return [asked(f"What is the weather like today in {city}?") for city in cities]

    result = same_in_batches(*stored(run("Oslo", "Rome", "Lima"), run("Oslo", "Rome", "Kyiv")))
    assert len(result.unpaired) == 2


def test_labels_pair_across_batches(stored):
    def run(numbers):
        return [asked(t.fresh("Question "), metadata={"case": f"c{n}"}) for n in numbers]

    before, after, unlabelled = stored(run(range(6)), run(reversed(range(6))), [asked("Hi")])
    assert len(same_in_batches(before, after, pair_by="case").pairs) == 6
    with pytest.raises(TapdiffError, match="cannot pair by case"):
        judged(in_batches(1), before, unlabelled, pair_by="case")


def test_a_finding_on_every_call_keeps_a_few_and_counts_all(stored):
    paths = stored(*([asked(f"Question {n}", temperature=value) for n in range(300)] for value in (0, 1)))
    same_in_batches(*paths, sizes=(70,))
    result = judged(in_batches(70), *paths)
    (finding,) = result.findings
    assert (len(finding.calls), finding.call_count, len(list(result.calls_of(finding)))) == (10, 300, 300)
    assert len(result.pairs) < 300
    for kind in ("html", "junit", "markdown"):
        assert "temperature" in "".join(render(kind, result, content=None))


def test_an_accepted_difference_hides_no_other_and_its_entry_is_used(stored):
    def run(temperature):
        return [asked(f"Question {n}", temperature=temperature(n)) for n in range(40)]

    before, meant, after = stored(run(lambda n: 0), run(lambda n: 1), run(lambda n: 0.5 if n == 33 else 1))
    first = judged(WHOLE, before, meant)
    entries = tuple(Acceptance(first.options).entries_for(first.findings, "meant"))
    result = same_in_batches(before, after, sizes=(1, 25), accepted=entries)
    assert [one.call_count for one in (*result.findings, *result.accepted)] == [1, 39]


def test_the_judge_sees_each_differing_answer_once(stored, tmp_path):
    script = f"open({str(tmp_path / 'asked')!r}, 'a').write('x'); print('{{\"verdict\": \"worse\"}}')"
    paths = stored(*([asked(f"Question {n}", answer if n else "Same.") for n in range(3)] for answer in ("Yes", "No")))
    judge = sys.executable, "-c", script
    result = same_in_batches(*paths, judge=judge)
    assert rules(result) == {"answer-judged-worse"}
    assert (tmp_path / "asked").read_text() == "xx" * 2
    assert [one.rule for one in same_in_batches(*paths, paths[1], judge=judge).ignored] == ["answer-judged-worse"]
    assert (tmp_path / "asked").read_text() == "xx" * 6


def test_more_calls_with_one_prompt_than_a_block_holds_pair_in_order(stored):
    def run(models):
        return [asked("Ping", model=model) for model in models]

    paths = stored(run("ab" * 20), run("a" * 20 + "b" * 20))
    for size in (1, 30):
        assert everything(judged(in_batches(size, block_size=10), *paths)) == everything(judged(WHOLE, *paths))


def test_more_reworded_prompts_than_a_block_holds_all_pair(stored):
    rng = random.Random(1)
    topics = [" ".join(f"word{rng.randrange(10**4)}" for _ in range(8)) for _ in range(60)]
    paths = stored(*([asked(f"{lead} {topic}") for topic in topics] for lead in ("Explain", "Describe")))
    result = judged(in_batches(7, block_size=25), *paths)
    assert everything(result) == everything(judged(WHOLE, *paths))
    assert len(list(result.pair_rows())) == 60


@pytest.mark.parametrize("exchanges", [[], [t.exchange("/embeddings", {"input": "Hi"}, {"data": []})]])
def test_a_capture_without_model_calls_is_refused(stored, exchanges):
    empty, full = stored(exchanges, [asked("Hi")])
    for paths in ([empty], [empty, full], [full, empty], [full, full, empty]):
        with pytest.raises(TapdiffError, match="no calls to"):
            judged(in_batches(1), *paths)


def test_calls_that_never_finished_do_not_pass(stored):
    unfinished = [replace(asked(f"Open {n}"), in_flight=True, response_body=b"", ending="interrupted") for n in "ab"]
    assert not same_in_batches(*stored([asked("Hi"), *unfinished])).passed


def test_a_background_response_stays_with_its_polls(stored):
    def run():
        done = t.response("Ready.")
        pending = done | {"status": "queued", "output": [], "usage": None}
        begun = [t.on_responses("Work", pending, background=True), asked("Other")]
        polls = [t.exchange(f"/responses/{done['id']}", None, reply, method="GET") for reply in (pending, done)]
        history = [t.user("Work"), *done["output"], t.user("Go on")]
        return [*begun, *polls, asked(history)]

    assert "2 conversations" in same_in_batches(*stored(run(), run())).scope


def test_a_scripted_tool_call_has_no_bearing_on_another_conversation(stored):
    def run(result):
        example, real = (t.chat_call(name, call_id="call_0") for name in ("example", "look"))
        shown = [
            t.user("Like so"),
            t.assistant(None) | {"tool_calls": [example]},
            t.chat_output(example),
            t.user("Now"),
        ]
        reply = t.completion(None, real)
        history = [t.user("Look"), reply["choices"][0]["message"], t.chat_output(real, result)]
        return [t.on_chat(shown, t.completion("Yes")), t.on_chat("Look", reply), t.on_chat(history, t.completion("Ok"))]

    same_in_batches(*stored(run("sunny"), run("raining")))
