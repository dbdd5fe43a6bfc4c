"""The rules that judge one capture, by what they are asked about. A call meets only the books that concern it."""

from collections.abc import Sequence

from analysis.rulebook import RuleBook
from analysis.rules.outline import Outline
from analysis.rules.subject import Subject
from tap.exchange import Notice
from tap.model import Call, Request, Stream

CALL_RULES = RuleBook[[Subject]]()  # every call to either API
FAILURE_RULES = RuleBook[[Subject]]()  # calls that got an error, or something that is no answer
REQUEST_RULES = RuleBook[[Subject, Request]]()  # calls that ask a model, however they ended
ANSWER_RULES = RuleBook[[Subject]]()  # answers that came to their end
STREAM_RULES = RuleBook[[Call, Stream]]()  # streams of either protocol
EVENT_RULES = RuleBook[[Call, Outline]]()  # Responses streams
CHUNK_RULES = RuleBook[[Call, Stream]]()  # Chat streams
OTHER_RULES = RuleBook[[Call]]()  # requests that are no call to either API
NOTICE_RULES = RuleBook[[Sequence[Notice]]]()  # what the capture itself lacks

BOOKS = (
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
