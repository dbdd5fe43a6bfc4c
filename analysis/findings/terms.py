"""What a protocol calls things, as parts of a `Message`."""

from functools import cache

from tapdiff.analysis.diff import Reason
from tapdiff.analysis.findings.formatting import joined
from tapdiff.analysis.findings.message import Message, Name, declared
from tapdiff.tap.model import Call, Usage
from tapdiff.tap.outcome import identifier
from tapdiff.tap.protocols.base import Adapter, Terms
from tapdiff.tap.protocols.registry import response_adapter
from tapdiff.tap.protocols.usage import count_name

BROKEN_ATTACHMENTS = {
    Reason.ATTACHMENT_EMPTY: Message("It has no data, URL or file_id."),
    Reason.DATA_AS_LINK: Message("Its base64 data lost the data: prefix."),
    Reason.LINK_AS_DATA: Message("Its URL or file_id is in a field that takes base64 data."),
}


@cache
def terms_of(api: Adapter) -> Terms:
    return Terms(*[declared(term) for term in api.terms])


def title_of(api: Adapter, *, full: bool = False) -> Message:
    return declared(api.full_title if full else api.title)


def last_key(path: str) -> Name:
    """Return the last key of one of an adapter's own paths."""
    return Name(path.rpartition(".")[2])


def text_field(call: Call) -> Name:
    """Return the field from which an app reads the answer's text, such as "output_text"."""
    return last_key(response_adapter(call).paths.text)


def finish_field(call: Call) -> Name:
    return last_key(call.response.finish_path or response_adapter(call).paths.finish)


def finish_clause(call: Call) -> Message:
    """Return such as "finish_reason is stop"."""
    return Message("{} is {}", finish_field(call), Name(identifier(call.response.wire_finish)))


def count_field(usage: Usage, count: str) -> Message:
    """Return the name under which the server gave a token count, or the sum of names that makes it."""
    return joined(" + ", map(Name, count_name(usage, count).split(" + ")))
