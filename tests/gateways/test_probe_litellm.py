"""`probe` on the real LiteLLM. The model is scripted."""

import pytest

from tapdiff.probe import PROBE_NAMES
from tests.gateways.servers import LITELLM_KEY
from tests.support.probed_server import MODEL, ProbedServer
from tests.support.probing import findings, probe, unusual

# The results of these three probes on LiteLLM have not been measured.
PROBES = [name for name in PROBE_NAMES if name not in ("reasoning-effort", "tool-strict", "streamed-cut-off")]


@pytest.fixture(scope="module")
def litellm(start_litellm):
    with ProbedServer(chat=["drops-effort"]) as upstream:  # on Chat, the model does not reason
        yield start_litellm(upstream.base_url, MODEL)


def serious(result):
    return [(finding.rule, finding.cause) for finding in result.findings if finding.severity != "note"]


def test_translating_cannot_chain_and_names_no_events(litellm, tmp_path):
    result = probe(litellm, tmp_path, *PROBES, model="to-chat", key=LITELLM_KEY)
    assert serious(result) == [("capability-rejected", "chaining"), ("event-name-wrong", "")]
    # It drops `store` and `include` and echoes the first. A client cannot see that, so neither is said to work.
    unseen = {"store-false": "inconclusive", "encrypted-reasoning": "inconclusive"}
    seen = {"streaming": "works, with a warning", "chaining": "rejected"}
    assert (unusual(result), unusual(result, "Chat")) == (seen | unseen, {})


def test_passing_through_keeps_state_behind_its_own_long_ids(litellm, tmp_path):
    result = probe(litellm, tmp_path, *PROBES, model="passed", key=LITELLM_KEY)
    assert serious(result) == [("event-name-wrong", "")]
    assert result.passed
    assert unusual(result)["streaming"] == "works, with a warning"
    assert unusual(result).keys() <= {"streaming", "encrypted-reasoning"}
    assert result.tables[0].note == ""


def test_an_unknown_model_is_one_finding(litellm, tmp_path):
    assert findings(probe(litellm, tmp_path, model="absent", key=LITELLM_KEY)) == [("error", "model-not-found")]
