from tests.support.judging import Case, each, verdicts
from tests.support.traffic import (
    assistant,
    chat_tool,
    chat_usage,
    completion,
    message,
    on_chat,
    on_responses,
    response,
    system,
    usage,
    user,
)

RULES = "Answer from the timetable. " * 200


def cut_off(read, written, **request):
    return on_chat(
        f"Explain {read}.", completion("It goes", finish="length", usage=chat_usage(read, written)), **request
    )


def whole(read, written):
    return on_chat(f"Explain {read}.", completion("It goes.", usage=chat_usage(read, written, 0, written - 3)))


def conversation(prompt=lambda n: RULES, settings=lambda n: {}, *, cached=0, linked=True):
    history, calls = [], []
    for n in range(3):
        history = [*(history if linked else []), user(f"Question {n}?")]
        reply = completion(f"Answer {n}.", usage=chat_usage(1500 + 20 * n, 5, cached))
        calls.append(on_chat([system(prompt(n)), *history], reply, **settings(n)))
        history.append(assistant(f"Answer {n}."))
    return calls


def clock_first(n):
    return f"It is 10:0{n}. {RULES}"


def shuffled(n):
    return {"tools": [chat_tool(name) for name in ("ab" if n % 2 else "ba")]}


@each(
    Case(
        "warning answers-cut-at-same-count",
        "4,096|context window",
        [cut_off(1000, 3096), cut_off(1500, 2596)],
        [whole(1000, 3096), whole(1500, 2596)],
    ),
    Case(
        "warning answers-cut-at-same-count",
        "256|output limit",
        [cut_off(10, 256, max_tokens=900), cut_off(15, 256, max_tokens=900)],
        [whole(10, 256), whole(15, 256)],
    ),
    Case("warning prompt-cache-defeated", "system prompt", conversation(clock_first), conversation()),
    Case(
        "warning prompt-cache-defeated",
        "system prompt",
        conversation(clock_first, linked=False),
        conversation(lambda n: f"{RULES} It is 10:0{n}.", linked=False),
    ),
    Case(
        "warning prompt-cache-defeated",
        "order of the tools",
        conversation(settings=shuffled),
        conversation(settings=lambda n: shuffled(0)),
    ),
    Case(
        "warning prompt-cache-defeated",
        "prompt_cache_key",
        conversation(settings=lambda n: {"prompt_cache_key": f"key-{n}"}),
        conversation(settings=lambda n: {"prompt_cache_key": f"key-{n}"}, linked=False),
    ),
)
def test_rule(case):
    case.check()


def test_the_requests_own_limit_or_one_prompt_shows_no_ceiling():
    assert verdicts(cut_off(10, 256, max_tokens=256), cut_off(15, 256, max_tokens=256)) == ["warning answer-cut-off"]
    assert verdicts(cut_off(10, 256), cut_off(10, 256)) == ["warning answer-cut-off"]


def chain(request):
    calls, previous = [], {}
    for n in range(4):
        reply = response(message(f"Answer {n}."), usage=usage(1500 + 20 * n))
        fields = request(n)
        calls.append(on_responses([*fields.pop("notes", []), user(f"Question {n}?")], reply, **fields, **previous))
        previous = {"previous_response_id": reply["id"]}
    return calls


def test_a_chain_changes_the_prompts_start_only_through_its_instructions():
    assert verdicts(*chain(lambda n: {"instructions": clock_first(n)})) == ["warning prompt-cache-defeated"]
    assert verdicts(*chain(lambda n: {"instructions": RULES, "notes": [system(f"It is 10:0{n}.")]})) == []


def test_one_edit_or_a_cache_that_still_hits_is_no_finding():
    assert verdicts(*conversation(lambda n: clock_first(n // 2))) == []
    assert verdicts(*conversation(clock_first, cached=1280)) == []
