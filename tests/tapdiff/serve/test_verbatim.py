import json

from tapdiff.serve.verbatim import VerbatimIndex
from tests.support import native_traffic as native
from tests.support import traffic as t


def got(path, **response):
    return t.exchange(path, None, response, method="GET")


def answer(verbatim, path, method="GET", body=b""):
    response = verbatim.respond(method, "/v1" + path, body)
    return response and json.loads(response.chunks[0])


def test_a_poll_moves_on_and_then_stays_done():
    verbatim = VerbatimIndex(got("/batches/b1", status=status) for status in ("running", "done"))
    assert [answer(verbatim, "/batches/b1")["status"] for _ in range(3)] == ["running", "done", "done"]


def test_the_query_counts_but_for_credentials_and_azures_version():
    verbatim = VerbatimIndex([got("/files", page=1), got("/files?after=a&limit=2&key=REDACTED&api-version=1", page=2)])
    assert answer(verbatim, "/files?limit=2&after=a&key=secret") == {"page": 2}
    assert answer(verbatim, "/files") == {"page": 1}
    assert answer(verbatim, "/files?after=b&limit=2") is None


def test_an_upload_is_known_by_its_content_and_not_by_its_boundary():
    def form(boundary, content):
        return b"--%b\r\nContent-Disposition: form-data; name=file\r\n\r\n%b\r\n--%b--" % (boundary, content, boundary)

    verbatim = VerbatimIndex([t.exchange("/files", None, {"id": "file-1"}, request_body=form(b"one", b"\xff"))])
    assert answer(verbatim, "/files", "POST", form(b"another", b"\xff")) == {"id": "file-1"}
    assert answer(verbatim, "/files", "POST", form(b"one", b"\xfe")) is None


def test_bookkeeping_does_not_decide_a_match():
    recorded = native.on_messages("Hi", native.message("Hello."), metadata={"user_id": "session-1"})
    request = json.loads(recorded.request_body)

    def is_answered(**changes):
        return bool(answer(VerbatimIndex([recorded]), "/messages", "POST", json.dumps(request | changes).encode()))

    assert is_answered(metadata={"user_id": "session-2"})
    assert is_answered(metadata={}, service_tier="standard_only")
    assert not is_answered(max_tokens=5)
    assert not is_answered(metadata={"user_id": "session-1", "unknown": 1})
