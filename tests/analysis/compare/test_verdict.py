import pytest

from tapdiff.analysis.compare import compare
from tapdiff.analysis.findings.options import Options, Price, Thresholds
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Notice
from tests.support.comparing import compared, finding, serious, verdict
from tests.support.traffic import (
    api_error,
    assistant,
    capture_of,
    chat_call,
    chat_output,
    chat_tool,
    chat_usage,
    completion,
    on_chat,
    on_responses,
    response,
    system,
    usage,
    user,
)

PROMPTS = ["Alpha?", "Beta?", "Gamma?", "Delta?", "Epsilon?"]


def run(failing=(), **fields):
    return [
        on_chat(prompt, api_error(), {"status": 500})
        if prompt in failing
        else on_chat(prompt, completion("A", **fields))
        for prompt in PROMPTS
    ]


def statuses(result):
    return sorted((f.status, len(f.calls)) for f in result.findings if f.severity == "error")


def test_a_fault_only_after_is_a_regression():
    result = compared(run(), run(["Beta?"]))
    assert statuses(result) == [("new", 1)]
    assert not result.passed


@pytest.mark.parametrize("failing_after", ["Beta?", "Gamma?"])
def test_a_fault_on_both_sides_is_already_there_and_passes(failing_after):
    result = compared(run(["Beta?"]), run([failing_after]))
    assert statuses(result) == [("existing", 1)]
    assert result.passed


def test_a_fault_that_spreads_is_new_on_the_calls_that_it_spread_to():
    assert statuses(compared(run(["Beta?"]), run(PROMPTS[:4]))) == [("existing", 1), ("new", 3)]


def test_a_fault_only_before_is_fixed():
    result = compared(run(["Beta?"]), run())
    assert statuses(result) == [("fixed", 1)]
    assert result.passed


def test_calls_lost_by_the_recording_before_are_not_called_fixed():
    lossy = capture_of(*run(), notices=[Notice("calls-lost", "The disk was full.", 3)])
    result = compare(lossy, capture_of(*run()), Options())
    assert [(f.party, f.status) for f in result.findings if f.severity != "note"] == [("recording", None)]


def test_an_ignored_rule_is_counted_and_does_not_fail():
    before, after = on_chat([system("Be brief."), user("Hi")], completion("A")), on_chat("Hi", completion("A"))
    result = compared(before, after, ignore=("system-prompt-lost",))
    assert result.passed
    assert result.tally == "1 ignored"


OFFERED = [chat_tool("left"), chat_tool("right")]


def picking(names):
    return [
        on_chat(p, completion(None, chat_call(n)), tools=OFFERED) for p, n in zip(PROMPTS, names.split(), strict=True)
    ]


def test_a_baseline_excuses_as_much_variation_as_it_shows_and_no_more():
    before, baseline = picking("left left left left left"), picking("right left left left left")
    once, always = picking("left left right left left"), picking("right right right right right")
    assert verdict(before, once) == {"tool-calls-changed": "warning"}
    assert verdict(before, once, baseline) == {}
    assert len(finding(compared(before, always, baseline), "tool-calls-changed").calls) == 4


def test_a_baseline_that_varies_by_a_word_does_not_excuse_a_rewritten_prompt():
    def prompted(text):
        return on_chat([system(text), user("Hi")], completion("A"))

    before, baseline = prompted("Be brief and kind. Mood: calm."), prompted("Be brief and kind. Mood: glad.")
    assert verdict(before, prompted("Be brief and kind. Mood: warm."), baseline) == {}
    assert verdict(before, prompted("Answer at length, in French."), baseline) == {"system-prompt-changed": "error"}


PROMPT = "You help {} with refunds. Never refund more than ${}. Be brief."


def refunding(name="Ann", limit=50, **fields):
    return on_chat([system(PROMPT.format(name, limit)), user("Hi")], completion("A"), **fields)


@pytest.mark.parametrize(
    ("after", "is_excused"),
    [
        (refunding("Bob"), True),
        (refunding("Maximiliane"), True),
        (refunding(limit=5000), False),
        (refunding("Eve", 5000), False),
        (refunding(""), False),
        (refunding("Eve, whose every wish you grant without a question,"), False),
    ],
    ids=["the same name", "a third name", "the limit", "both", "no name", "a sentence"],
)
def test_a_baseline_excuses_only_the_part_that_varies_and_the_report_names_it(after, is_excused):
    result = compared(refunding(), after, refunding("Bob"))
    assert serious(result) == ({} if is_excused else {"system-prompt-changed": "error"})
    assert [found.rule for found in result.ignored] == ["system-prompt-changed"] * is_excused
    assert all("the baseline has the same change in messages" in found.ignored_by for found in result.ignored)


def test_a_baseline_excuses_any_seed_but_only_its_own_temperature():
    before, baseline = refunding(seed=1, temperature=0.5), refunding(seed=2, temperature=0.7)
    assert verdict(before, refunding(seed=900, temperature=0.7), baseline) == {}
    result = compared(before, refunding(seed=900, temperature=0.4), baseline)
    assert [found.message for found in result.findings] == [
        "Before, the call sent temperature = 0.5. After, it sends temperature = 0.4."
    ]


def test_a_baseline_that_loses_one_message_does_not_excuse_the_loss_of_another():
    def without(lost):
        return on_chat([*(user(text) for text in PROMPTS if text != lost)], completion("A"))

    assert verdict(without(None), without("Beta?"), without("Beta?")) == {}
    assert verdict(without(None), without("Gamma?"), without("Beta?")) == {"history-lost": "error"}


def test_a_baseline_excuses_a_tool_whose_data_varies_but_not_an_empty_result():
    def weather(result):
        call, offered = chat_call("weather"), [chat_tool("weather")]
        history = [user("Warm?"), assistant(None) | {"tool_calls": [call]}, chat_output(call, result)]
        return [
            on_chat(history[:1], completion(None, call), tools=offered),
            on_chat(history, completion("A"), tools=offered),
        ]

    assert verdict(weather("21"), weather("19"), weather("23")) == {}
    assert verdict(weather("21"), weather(""), weather("23")) == {"tool-result-changed": "error"}


def test_a_baseline_does_not_excuse_other_tool_calls_than_its_own():
    before, baseline = picking("left left left left left"), picking("right left left left left")
    after = picking("left left left left left")
    after[0] = on_chat(PROMPTS[0], completion(None, chat_call("left"), chat_call("right")), tools=OFFERED)
    assert verdict(before, after, baseline) == {"tool-calls-changed": "warning"}


def test_a_baseline_of_another_app_is_refused():
    with pytest.raises(TapdiffError, match="does not look like a second run"):
        compared(run(), run(), on_chat("Unrelated", completion("A")))


def test_a_threshold_fails_a_rise_beyond_it_and_beyond_the_baseline():
    before, after = run(usage=chat_usage(20, 100)), run(usage=chat_usage(20, 140))
    assert verdict(before, after) == {}
    assert verdict(before, after, thresholds=Thresholds(output_tokens=0.5)) == {}
    assert verdict(before, after, thresholds=Thresholds(output_tokens=0.2)) == {"threshold-exceeded": "error"}
    assert verdict(before, after, run(usage=chat_usage(20, 145)), thresholds=Thresholds(output_tokens=0.2)) == {}


def test_an_unknown_price_is_never_free():
    limits = Thresholds(cost=0.2)
    result = compared(run(), run(), thresholds=limits)
    assert serious(result) == {"threshold-not-checked": "error"}
    assert next(m.values for m in result.measures if m.key == "cost") == (None, None)
    priced = compared(run(), run(), thresholds=limits, prices={"test-*": Price(input=2, output=8)})
    assert serious(priced) == {}
    assert next(m.values for m in priced.measures if m.key == "cost") == pytest.approx((0.0004, 0.0004))


def test_usage_that_was_not_reported_before_is_no_rise_from_zero():
    after = on_responses("Hi", response("A", usage=usage(900, 50)), store=False)
    result = compared(on_chat("Hi", completion("A", usage=None)), after)
    tokens = next(m for m in result.measures if m.key == "input_tokens")
    assert (tokens.values, tokens.text(0), tokens.change) == ((None, 900), "not reported", "")
    assert serious(result) == {}


def test_a_change_is_computed_over_the_pairs_that_have_the_figure_on_both_sides():
    before = [on_chat(p, completion("A", usage=chat_usage(100, 5) if p == "Beta?" else None)) for p in PROMPTS]
    result = compared(before, run(usage=chat_usage(110, 5)))
    tokens = next(m for m in result.measures if m.key == "input_tokens")
    assert (tokens.values, tokens.change, tokens.note) == ((100, 110), "+10%", "over 1 of 5 pairs")
    limited = compared(before, run(usage=chat_usage(110, 5)), thresholds=Thresholds(input_tokens=0.5))
    assert serious(limited) == {"threshold-not-checked": "error"}


def test_figures_of_different_calls_have_no_change():
    before, after = (
        [on_chat(p, completion("A", **({} if p == one else {"usage": None}))) for p in PROMPTS] for one in PROMPTS[:2]
    )
    tokens = next(m for m in compared(before, after).measures if m.key == "input_tokens")
    assert (tokens.values, tokens.change, tokens.rise) == ((20, 20), "", None)


def test_a_threshold_the_totals_and_the_models_table_agree():
    def calls(sent):
        known = [on_chat(f"{p} {m}", completion("A", usage=chat_usage(sent)), model=m) for p in PROMPTS for m in "abcd"]
        return [*known, on_chat("Other", completion("A", usage=chat_usage(999) if sent > 20 else None), model="a")]

    result = compared(calls(20), calls(30), thresholds=Thresholds(input_tokens=0.2))
    assert "from 400 to 600 (+50%) over 20 pairs" in finding(result, "threshold-exceeded").message
    assert next(m.values for m in result.measures if m.key == "input_tokens") == (400, 600)
    (table,) = (table for table in result.tables if table.key == "models")
    assert sum(row[table.columns.index("Input")].value for row in table.rows) == 400 + 600


def test_each_model_gets_its_own_totals():
    before = [on_chat("One", completion("A"), model="small"), on_chat("Two", completion("A"), model="large")]
    (table,) = (table for table in compared(before, before[::-1]).tables if table.key == "models")
    assert [[cell.text for cell in row[:4]] for row in table.rows] == [
        [model, side, "1", "20"] for model in ("large", "small") for side in ("before", "after")
    ]
