"""Telling apart two guessable secrets that share a checksum, and so a mark.

A mark must be the same on every machine, so it cannot depend on a key. A call therefore also has a digest of each such
secret, under a key that stays on the machine. Digests under different keys are not compared.
"""

import hmac
import os
import secrets
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from tapdiff.tap.store.folder import create_private

_KEY_BYTES = 32
_DIGITS = 12


@lru_cache(maxsize=1 << 14)
def keyed_digest(mark: str, secret: str) -> str | None:
    """Return the mark, the key's id and the digest as one string, or None if this user can keep no key."""
    if not (key := _key()):
        return None
    key_id, digest = (hmac.digest(key, data, "sha256").hex()[:_DIGITS] for data in (b"", secret.encode()))
    return f"{mark} {key_id} {digest}"


def changed_marks(one: Iterable[str], other: Iterable[str]) -> list[str]:
    """Return the marks that two calls share although they stand for different secrets, given the calls' digests."""
    ours, theirs = _by_mark_and_key(one), _by_mark_and_key(other)
    return [mark for (mark, key_id), found in ours.items() if found.isdisjoint(theirs.get((mark, key_id), found))]


def _by_mark_and_key(digests: Iterable[str]) -> dict[tuple[str, str], set[str]]:
    grouped = defaultdict(set)
    for mark, key_id, digest in map(str.split, digests):
        grouped[mark, key_id].add(digest)
    return grouped


@cache
def _key() -> bytes:
    with suppress(OSError, RuntimeError):  # the home folder is read-only, or there is none
        path = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "tapdiff", "redaction-key")
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), create_private(path) as file:
            file.write(secrets.token_bytes(_KEY_BYTES))
        return path.read_bytes()
    return b""
