"""Two secrets that share a checksum, and so a mark."""

from msgspec.structs import replace

from tapdiff.tap.redact import redact
from tapdiff.tap.redact.values import checksum
from tests.support import traffic as t
from tests.support.comparing import compared, serious

TWINS = [each for number in range(1000) if checksum(each := f"winter{number}") == checksum("winter0")]


def call_with(password):
    return redact(t.on_responses(f"Try DB_PASSWORD={password}", t.response("Done")))


def test_a_change_that_keeps_the_mark_is_found():
    one, other = map(call_with, TWINS[:2])
    assert one.request_body == other.request_body
    assert set(serious(compared([one], [other]))) == {"redacted-value-changed"}
    assert not serious(compared([one], [call_with(TWINS[0])]))


def test_a_digest_from_another_machine_is_not_compared():
    one = call_with(TWINS[0])
    mark = one.secret_digests[0].split()[0]
    assert not serious(compared([one], [replace(one, secret_digests=[f"{mark} another-key another-digest"])]))
