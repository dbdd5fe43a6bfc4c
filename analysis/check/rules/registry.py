"""The rules that judge one capture, by what they are asked about. A call meets only the books that concern it."""

from collections.abc import Sequence

from tapdiff.analysis.check.stream_index import StreamIndex
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.tap.exchange import Notice
from tapdiff.tap.model import Call, Request, Stream

CALL_RULES = RuleSet[[Subject]]()  # every call to either API
FAILURE_RULES = RuleSet[[Subject]]()  # calls that got an error, or something that is no answer
REQUEST_RULES = RuleSet[[Subject, Request]]()  # calls that ask a model, however they ended
ANSWER_RULES = RuleSet[[Subject]]()  # answers that came to their end
STREAM_RULES = RuleSet[[Call, Stream]]()  # streams of either protocol
EVENT_RULES = RuleSet[[Call, StreamIndex]]()  # Responses streams
CHUNK_RULES = RuleSet[[Call, Stream]]()  # Chat streams
OTHER_RULES = RuleSet[[Call]]()  # requests that are no call to either API
NOTICE_RULES = RuleSet[[Sequence[Notice]]]()  # what the capture itself lacks

RULE_SETS = (
    CALL_RULES,
    FAILURE_RULES,
    REQUEST_RULES,
    ANSWER_RULES,
    STREAM_RULES,
    EVENT_RULES,
    CHUNK_RULES,
    OTHER_RULES,
    NOTICE_RULES,
)
