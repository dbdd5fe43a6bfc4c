"""Each fault in turn, on a scripted server. The whole matrix and the exact findings are asserted."""

import pytest

from tapdiff.explain.catalog import RULES
from tapdiff.probe.capabilities import CAPABILITIES
from tapdiff.probe.prompts import QUESTION
from tests.support import traffic
from tests.support.probed_model import Prompt, read_image
from tests.support.probed_server import ProbedServer
from tests.support.probing import findings, probe, states, unusual

IGNORED, REJECTED, FAULTY = "silently ignored", "rejected", "faulty"
RULE_OF = {IGNORED: "capability-ignored", REJECTED: "capability-rejected", FAULTY: "capability-faulty"}
NO_MORE_TOOLS = dict.fromkeys(["tool-choice", "tool-strict", "parallel-tools", "streamed-tools"], "skipped")
NO_STREAMED_CUT_OFF = {"streamed-cut-off": "skipped"}


@pytest.fixture
def run(tmp_path):
    def against(*faults, only=(), max_tokens=1000, **behaviour):
        with ProbedServer(*faults, **behaviour) as server:
            return probe(server.base_url, tmp_path, *only, max_tokens=max_tokens)

    return against


def test_a_healthy_server_passes_everything(run):
    result = run()
    assert (unusual(result), unusual(result, "Chat"), findings(result), result.not_checked) == ({}, {}, [], [])
    cells = [cell for row in result.tables[0].rows for cell in row[1:3] if cell.text == "works"]
    assert all(cell.calls and set(cell.calls) <= set(result.sides[0].capture.calls) for cell in cells)


@pytest.mark.parametrize(
    ("fault", "capability", "state", "severity", "knock_on"),
    [
        ("drops-system", "instructions", IGNORED, "error", {"developer-role": "skipped"}),
        ("drops-developer", "developer-role", IGNORED, "error", {}),
        ("rejects-developer", "developer-role", REJECTED, "error", {}),
        ("ignores-tool-choice", "tool-choice", IGNORED, "error", {}),
        ("keeps-one-result", "parallel-tools", IGNORED, "error", {}),
        ("ignores-stream", "streaming", IGNORED, "error", {"streamed-tools": "skipped"} | NO_STREAMED_CUT_OFF),
        ("drops-tools", "tools", IGNORED, "error", NO_MORE_TOOLS),
        ("drops-tool", "tools", IGNORED, "error", NO_MORE_TOOLS),
        ("rejects-tools", "tools", REJECTED, "error", NO_MORE_TOOLS),
        ("rejects-tool", "tools", REJECTED, "error", NO_MORE_TOOLS),
        ("ignores-chain", "chaining", IGNORED, "error", {}),
        ("stores-nothing", "chaining", REJECTED, "error", {"store-false": "inconclusive"}),
        ("stores-all", "store-false", IGNORED, "error", {}),
        ("ignores-limit", "output-limit", IGNORED, "error", NO_STREAMED_CUT_OFF),
        ("hides-cut-off", "output-limit", FAULTY, "error", NO_STREAMED_CUT_OFF),
        ("hides-streamed-cut-off", "streamed-cut-off", FAULTY, "error", {}),
        ("drops-strict", "tool-strict", IGNORED, "error", {}),
        ("keeps-reasoning", "reasoning-effort", IGNORED, "error", {}),
        ("drops-effort", "reasoning-effort", IGNORED, "warning", {"encrypted-reasoning": "inconclusive"}),
        ("crashes-on-image", "image", FAULTY, "error", {}),
        ("ignores-schema", "structured-output", IGNORED, "error", {}),
        ("drops-image", "image", IGNORED, "error", {}),
        ("rejects-image", "image", REJECTED, "error", {}),
        ("drops-pdf", "pdf", IGNORED, "error", {}),
        ("no-encrypted-content", "encrypted-reasoning", IGNORED, "warning", {}),
        ("rejects-reasoning-items", "encrypted-reasoning", REJECTED, "error", {}),
        ("no-usage", "usage", FAULTY, "warning", {}),
        ("constant-usage", "usage", FAULTY, "warning", {}),
        ("accepts-anything", "bad-parameter", IGNORED, "warning", {}),
        ("crashes-on-bad-value", "bad-parameter", FAULTY, "warning", {}),
        ("refuses-with-200", "bad-parameter", FAULTY, "error", {}),
    ],
)
def test_one_fault_is_one_finding(run, fault, capability, state, severity, knock_on):
    result = run(fault)
    assert unusual(result) == {capability: state, **knock_on}
    assert unusual(result, "Chat") == {}
    assert findings(result) == [(severity, RULE_OF[state])]


def test_a_named_tool_that_is_not_called(run):
    def disobedient(seen):
        named = isinstance(seen.body.get("tool_choice"), dict)
        return answering("tools", "An apple.", tools=seen.body["tools"])(seen) if named else None

    result = run(intercept=disobedient, only=["tool-choice"])
    assert (unusual(result), findings(result)) == ({"tool-choice": IGNORED}, [("error", "capability-ignored")])


def test_counts_that_leave_out_a_cached_prefix_prove_no_lost_result(tmp_path):
    def uncached_only(seen):
        if "function_call_output" not in str(seen.body):
            return None
        answer = server.respond(seen)
        prefix = server.respond(seen._replace(body=seen.body | {"input": seen.body["input"][:1]}))
        return 200, answer | {"usage": traffic.usage(answer["usage"]["input_tokens"] - prefix["usage"]["input_tokens"])}

    with ProbedServer(intercept=uncached_only) as server:
        assert states(probe(server.base_url, tmp_path, "parallel-tools"))["parallel-tools"].startswith("works")


def test_streamed_calls_that_share_an_index(run):
    result = run(chat=["numbers-calls-alike"], only=["streamed-tools"])
    assert findings(result) == [("error", "tool-fragment-index-wrong")]
    assert unusual(result, "Chat") == {"streamed-tools": FAULTY}


def test_a_lost_history(run):
    result = run("drops-history", only=["stateless-replay"])
    assert (unusual(result), findings(result)) == ({"stateless-replay": IGNORED}, [("error", "capability-ignored")])


@pytest.mark.parametrize("fault", ["cuts-stream", "repeats-delta"])
def test_the_rules_of_check_judge_the_stream(run, fault):
    result = run(fault, only=["streaming"])
    (finding,) = result.findings
    assert finding.severity == "error"
    assert not finding.rule.startswith("capability")
    assert unusual(result) == {"streaming": FAULTY}
    assert finding.rule in result.tables[0].rows[-1][-1].text


@pytest.mark.parametrize("usage", [(), ("no-usage",), ("constant-usage",)])
def test_a_weak_model_is_inconclusive(run, usage):
    result = run(*usage, chat=usage, weak=True, reasons=False)
    assert findings(result) == ([("warning", "capability-faulty")] if usage else [])
    for name in ("instructions", "tools", "chaining", "stateless-replay", "image", "pdf", "encrypted-reasoning"):
        assert states(result)[name] == "inconclusive"
        assert name in result.not_checked[0]


@pytest.mark.parametrize(
    ("fault", "capability"),
    [("drops-system", "instructions"), ("drops-pdf", "pdf"), ("drops-tools", "tools"), ("stores-all", "store-false")],
)
def test_token_counts_find_the_fault_behind_a_weak_model(run, fault, capability):
    result = run(fault, "no-retrieval", weak=True, only=[capability])
    assert (unusual(result), findings(result)) == ({capability: IGNORED}, [("error", "capability-ignored")])


def test_without_token_counts_chat_is_the_control(run):
    result = run("drops-pdf", "constant-usage", only=["pdf"])
    assert (unusual(result), findings(result)) == ({"pdf": IGNORED}, [("warning", "capability-ignored")])


def test_a_model_that_misses_once_is_given_another_try(run):
    misses = iter([(200, traffic.response("NONE", usage=traffic.usage(10, 1)))])

    def stumble(seen):
        return next(misses, None) if "instructions" in seen.body else None

    assert unusual(run("constant-usage", intercept=stumble, only=["instructions"])) == {}


def test_a_text_only_model_is_a_note(run):
    result = run("rejects-image", chat=["rejects-image"], only=["image"])
    assert findings(result) == [("note", "capability-rejected")]
    assert states(result)["image"] == states(result, "Chat")["image"] == REJECTED


def test_a_500_is_an_error_even_where_chat_gives_one_too(run):
    result = run("crashes-on-image", chat=["crashes-on-image"], only=["image"])
    assert findings(result) == [("error", "capability-faulty")]


@pytest.mark.parametrize("name", ["reasoning-effort", "encrypted-reasoning"])
def test_a_500_does_not_pass_for_a_model_that_does_not_reason(run, name):
    result = run(intercept=lambda seen: (500, traffic.api_error()) if "reasoning" in seen.body else None, only=[name])
    assert (findings(result), unusual(result)) == ([("error", "capability-faulty")], {name: FAULTY})


def test_a_model_that_cannot_turn_reasoning_off_is_no_fault(run):
    result = run("rejects-effort-none", only=["reasoning-effort"])
    assert (findings(result), unusual(result)) == ([], {})


def test_a_model_that_does_not_reason_proves_nothing_about_the_effort(run):
    result = run(reasons=False, only=["reasoning-effort"])
    assert (findings(result), unusual(result)) == ([], {"reasoning-effort": "inconclusive"})


def test_a_model_that_always_keeps_to_the_schema_proves_nothing_about_strict(run):
    call = traffic.function_call("look_up", '{"entry": "code word"}')

    def obedient(seen):
        return answering("tools", call, tools=seen.body["tools"])(seen) if "parking" in str(seen.body) else None

    result = run(intercept=obedient, only=["tool-strict"])
    assert (findings(result), unusual(result)) == ([], {"tool-strict": "inconclusive"})


def test_a_fault_of_both_protocols_is_one_finding(run):
    (finding,) = run("drops-system", chat=["drops-system"], only=["instructions"]).findings
    assert (finding.severity, [call.protocol for call in finding.calls]) == ("error", ["chat", "responses"])


def test_reasoning_that_uses_up_the_cap_is_no_fault(run):
    def think(seen):
        if seen.path.endswith("/responses") and not isinstance(seen.body.get("temperature"), str):
            limit, sent = seen.body["max_output_tokens"], len(str(seen.body)) // 4
            cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
            thought = {"type": "reasoning", "id": traffic.fresh("rs_"), "summary": []}
            final = traffic.response(thought, usage=traffic.usage(sent, limit, reasoning=limit), **cut)
            return 200, traffic.response_events(final) if seen.body.get("stream") else final
        return None

    only = ["instructions,streaming,tools,stateless-replay,structured-output,pdf,encrypted-reasoning"]
    result = run(intercept=think, only=only, max_tokens=64)
    assert findings(result) == []
    assert set(unusual(result).values()) == {"inconclusive"}
    assert all("--max-tokens" in row[-1].text for row in result.tables[0].rows[1:])


def test_the_rules_that_a_probe_stands_in_for_exist():
    assert {name.partition(":")[0] for each in CAPABILITIES for name in each.covers} <= RULES.keys()


def answering(when, *output, **fields):
    """Gives this Responses answer to the requests that hold the field `when`."""
    return lambda seen: (
        (200, traffic.response(*output, **fields)) if "input" in seen.body and when in seen.body else None
    )


def test_a_schema_that_is_shown_but_not_enforced_is_a_warning(run):
    result = run(intercept=answering("text", "An apple!", usage=traffic.usage(90, 3)), only=["structured-output"])
    assert findings(result) == [("warning", "capability-ignored")]


@pytest.mark.parametrize(("weak", "severity"), [(True, "note"), (False, "warning")])
def test_a_malformed_call_is_not_sent_back_and_is_weighed_against_chat(run, weak, severity):
    broken = answering("tools", traffic.function_call("look_up", "{entry"), usage=traffic.usage(150, 3))
    result = run(intercept=broken, weak=weak, only=["tools"])
    assert (findings(result), states(result)["tools"]) == ([(severity, "tool-arguments-not-json")], "inconclusive")


def test_an_answer_that_ends_at_the_limit_by_chance_is_no_fault(run):
    def sixteen_tokens(seen):
        if seen.body.get("max_output_tokens", 1000) < 1000:
            return 200, traffic.response("1, 2, 3, 4, 5, 6, 7, 8,", usage=traffic.usage(30, 16))
        return None

    result = run(intercept=sixteen_tokens, only=["output-limit"])
    assert (findings(result), unusual(result)) == ([], {"output-limit": "inconclusive"})


def test_store_echoed_as_true_is_one_finding(run):
    result = run("echoes-store", only=["store-false,instructions"])
    assert (findings(result), unusual(result)) == ([("error", "capability-ignored")], {"store-false": IGNORED})


def test_a_limit_too_low_for_the_model_is_no_fault(run):
    def too_low(seen):
        return (400, traffic.api_error("Too low.")) if seen.body.get("max_output_tokens", 1000) < 100 else None

    result = run(intercept=too_low, only=["output-limit"])
    assert (findings(result), unusual(result)) == ([], {"output-limit": "inconclusive"})


def test_an_image_that_is_half_read_and_not_counted_is_no_fault(run):
    def misread(seen):
        if "input_image" not in str(seen.body):
            return None
        *_, first, _ = read_image(seen.body["input"][0]["content"][0]["image_url"]).split()
        return 200, traffic.response(f"{first} BLUR", usage=traffic.usage(Prompt([("user", QUESTION)]).tokens, 2))

    result = run(intercept=misread, only=["image"])
    assert (findings(result), unusual(result)) == ([], {"image": "inconclusive"})
