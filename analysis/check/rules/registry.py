"""The rule sets of `check`. A call is checked only against the sets that concern it."""

from collections.abc import Sequence

from tapdiff.analysis.check.coverage import Evidenced
from tapdiff.analysis.check.stream_index import StreamIndex
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Stage
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.tap.exchange import Notice
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.base import OPENAI
from tapdiff.tap.protocols.registry import protocols_of

OPENAI_PROTOCOLS = protocols_of(OPENAI)


def _requested_protocol(subject: Subject, *_: object) -> str | None:
    return subject.call.protocol


def _streamed_protocol(call: Call, *_: object) -> str | None:
    return call.response.protocol


# Every call to a model API.
CALL_RULES = RuleSet[[Subject]](Stage.CONTENT, _requested_protocol)
# Calls that got an error, or a body that is no answer.
FAILURE_RULES = RuleSet[[Subject]](Stage.REQUEST, _requested_protocol)
# Calls that ask a model for an answer, however they ended.
REQUEST_RULES = RuleSet[[Subject]](Stage.REQUEST, _requested_protocol)
# Requests whose history the server supplies, with their turn and the previous one.
CHAINED_RULES = RuleSet[[Subject, Turn, Turn]](Stage.CONTEXT, _requested_protocol)
# Answers that are complete.
ANSWER_RULES = RuleSet[[Subject]](Stage.CONTENT, _requested_protocol)
# Streamed answers.
STREAM_RULES = RuleSet[[Call, StreamIndex]](Stage.STREAM, _streamed_protocol)
# Requests that are no call to a model API.
OTHER_RULES = RuleSet[[Call]](Stage.ROUTE)
# What the capture itself lacks.
NOTICE_RULES = RuleSet[[Sequence[Notice]]]()
# How many of the capture's calls could be judged.
EVIDENCE_RULES = RuleSet[[Evidenced]]()
