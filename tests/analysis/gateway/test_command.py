from tests.analysis.gateway.sides import chat, responses
from tests.support.cli import reported, tapdiff
from tests.support.traffic import write_capture


def sides(folder):
    client = responses("A private question.", instructions="A private prompt.", metadata={"who": "A private name."})
    return write_capture(folder / "client", client), write_capture(folder / "upstream", chat("A private question."))


def test_a_loss_fails_the_run_and_a_shared_report_quotes_no_prompt(tmp_path):
    done = tapdiff("gateway", *sides(tmp_path), "--markdown", "-")
    assert done.returncode == 1
    assert "What the gateway did to each field" in done.stderr
    assert "instructions" in done.stdout
    assert "private" not in done.stdout


def test_fields_can_be_ignored_on_the_command_line(tmp_path):
    report = reported("gateway", *sides(tmp_path), "--ignore-field", "instructions", "--ignore-field", "meta*")
    assert report["findings"] == []
    assert {row["Field"] for row in report["tables"]["fates"] if row["Remark"] == "ignored"} == {
        "instructions",
        "metadata",
    }
