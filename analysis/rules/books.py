"""The rules that judge one capture, by what they are asked about."""

from collections.abc import Sequence

from analysis.rulebook import RuleBook
from analysis.traffic import Traffic
from tap.exchange import Notice
from tap.model import Call, Stream

CALL_RULES = RuleBook[[Call, Traffic]]()  # every call to either API
STREAM_RULES = RuleBook[[Call, Stream]]()  # those of them that streamed
CAPTURE_RULES = RuleBook[[Traffic, Sequence[Notice]]]()
