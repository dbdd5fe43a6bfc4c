"""What a name or a value says about being a credential."""

import re
from enum import IntEnum
from functools import lru_cache, reduce

# A mark is valid as it stands in JSON, a URL and a header.
MARK = "REDACTED"
ANY_MARK = re.compile(rf"{MARK}(?:_[0-9a-f]{{8}}|_[0-9a-f]{{2}}|_[g-v]{{12}})?")

KEY_LENGTH = 20  # of the shortest keys that services issue; a random value this long cannot be guessed
_CHECKSUM_MODULUS = 251  # the largest prime that two hexadecimal digits hold
_RANDOM_LENGTH = 12  # shorter values mix letters and digits by convention: utf8mb4, PAYMENTS2
_DISTINCTIVE_LENGTH = 8
_SHORTEST_REPEATED = 6  # a shorter password, such as abc12, turns up in other text by chance
_DISTINCTIVE_LETTERS = 16  # with no digit, anything shorter may be a word
_RANDOM_SWITCHES = 5  # between a letter and a digit; a name with two numbers in it has four
_WORD_SHARE = 0.6  # of a value's letters; names have more in words, and nearly all keys less
_WORD_SHARE_AROUND_NUMBER = 0.8  # few names have a number in their middle


class NameKind(IntEnum):
    """How surely a name says that its value is a credential."""

    ORDINARY = 0
    AMBIGUOUS = 1  # key, session, signature: in a body these are mostly ids
    TOKEN = 2  # token, secret, auth: a credential if the value is random
    CREDENTIAL = 3  # api_key, access_token
    PASSWORD = 4  # its value may be a word


NAME_SUFFIX = r"(?:[_-]?v?\d{1,2}|[_-](?:base|b64|base64|value|prod|production|live|staging|dev|test|confirmation))?"
OTHER_PASSWORD_NAMES = "psk|mnemonic|passwort|kennwort|contraseña|senha|wachtwoord|пароль|密码|パスワード|비밀번호"
_KEY_PURPOSES = (
    "api|access|secret|private|subscription|master|account|signing|encryption|licen[cs]e|app|application|consumer"
    "|admin|role|auth|virtual|functions|shared|encoded"
)
_NAME_ENDINGS = {
    NameKind.PASSWORD: rf"passw(?:or)?d|passphrase|passcode|client-?secret|sec(?:ure|ret)-string|{OTHER_PASSWORD_NAMES}"
    r"|\b(?:pwd?|(?:db|smtp|mail|admin|root|user|auth|redis|store|key|require|ssh|become|sudo|vault|ftp)-?pass)",
    NameKind.CREDENTIAL: rf"authorization|-secret|(?:api|app)secret|\b(?:{_KEY_PURPOSES})-?key|apikey"
    r"|\b(?:access|refresh|id|session|auth|bearer|api|ad|security|bot|private)-?token|client-key-data",
    NameKind.TOKEN: r"token|secret|\b(?:auth|authentication|bearer|credentials?|jwt|pass)",
    NameKind.AMBIGUOUS: r"key|\b(?:signature|sig|assertion|vk|pat|salt|session|access-key-id|(?:access|auth)-code)",
}
_NAMES = {kind: re.compile(f"(?:{endings}){NAME_SUFFIX}$") for kind, endings in _NAME_ENDINGS.items()}
_ORDINARY_NAME = re.compile(
    r"idempotency|rate-?limit|sec-websocket-key|^access-control-"
    r"|(?:cache|routing|partition|surrogate|sort|foreign|object|file|row|item|dedup\w*|pub(?:lic|lishable)?)-?key"
    r"|(?:page|next|continuation|pagination|cursor|sync|resume|per|first)-?token"
    r"|(?:forgot|show|hide|change|reset|enter)-?password"
)
_WORD_BREAK = re.compile(r"[_. ]|(?<=[a-z])(?=[A-Z])")
_PLACEHOLDER = re.compile(
    r"(?:[-_ <>.*]|sk|none|not|no|null|nil|true|false|undefined|string|key|api|openai|azure|required|needed|used|dummy"
    r"|fake|mock|test|example|your|goes|here|placeholder|change|me|redacted|filtered|scrubbed|hidden|access|token"
    r"|secret|password|value|%[sd]|[:/@]|x)*+"
    r"|[<\[]\D*[>\]]|\{.*\}|\$\w+|\$[{(].*|%\(?\w+(?:%|\)s)|\D*\byour[-_ ]\D*|.*(?:\*\*\*|\.\.\.|…|xxxxx).*",
    re.IGNORECASE,
)
_ALPHANUMERIC = re.compile(r"[A-Za-z0-9]")
_HEX = re.compile(r"(?=[0-9]{,15}[a-f])(?=[a-f]{,15}[0-9])[0-9a-f]{16}")
_SWITCH = re.compile(r"[A-Za-z](?=[0-9])|[0-9](?=[A-Za-z])")
_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])|(?<![^\W_])[A-Za-z]{1,3}(?![^\W_])|(?<=[a-z]{3})[A-Z][a-z]")
_UNPRONOUNCEABLE = re.compile(r"[^aeiouy]{5}|^[^aeiouy]{4}|q[^ul]|[jvz][^aeiouysz]", re.IGNORECASE)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


@lru_cache(maxsize=1024)
def name_kind(name: str) -> NameKind:
    """Classify the name of a header, parameter, field or variable by its last words."""
    words = _WORD_BREAK.sub("-", name).lower()
    if name == "PWD" or _ORDINARY_NAME.search(words):  # the shell's working folder
        return NameKind.ORDINARY
    return next((kind for kind, ending in _NAMES.items() if ending.search(words)), NameKind.ORDINARY)


def checksum(secret: str) -> int:
    """Return a number below 251. It changes with any one character, and differs among 251 numbers in a row."""
    return reduce(lambda total, byte: (total * 10 + byte) % _CHECKSUM_MODULUS, secret.encode(), 0)


def is_placeholder(value: str) -> bool:
    """Return whether the value stands for a credential without being one: `your-key-here`, `${KEY}`, a mark."""
    return MARK in value or bool(_PLACEHOLDER.fullmatch(value))


def is_distinctive(value: str) -> bool:
    """Return whether the value differs from ordinary text. A dummy key such as "test" or "EMPTY" does not."""
    if len(value) < _DISTINCTIVE_LENGTH or is_placeholder(value) or not any(map(str.isalpha, value)):
        return False
    return len(value) >= _DISTINCTIVE_LETTERS or any(map(str.isdigit, value))


def is_cut_when_repeated(password: str) -> bool:
    """Return whether a known password can be told from ordinary text where it stands alone. A word cannot."""
    is_mixed = any(map(str.isalpha, password)) and bool(re.search(r"[\d!#$%&*@^]", password))
    is_no_word = is_mixed and len(password) >= _SHORTEST_REPEATED and not is_placeholder(password)
    return is_no_word or is_distinctive(password)


def looks_random(value: str) -> bool:
    """Return whether the value reads as generated, and not as words and numbers that a person joined."""
    size = len(_ALPHANUMERIC.findall(value))
    if size < _RANDOM_LENGTH:
        return False
    switches = len(_SWITCH.findall(value))
    if switches >= _RANDOM_SWITCHES or _HEX.search(value):
        return True
    letters = sum(map(str.isalpha, value))
    in_words = sum(len(word) for word in _WORD.findall(value) if not _UNPRONOUNCEABLE.search(word))
    return letters > size / 3 and in_words < letters * (_WORD_SHARE_AROUND_NUMBER if switches > 1 else _WORD_SHARE)


def looks_like_key(value: str) -> bool:
    """Return whether the value is long and random. A UUID is left out, since most are ids."""
    return len(value) >= KEY_LENGTH and looks_random(value) and not _UUID.search(value)


def looks_like_token(value: str) -> bool:
    """Return whether the value is random or has a number in it, which is enough where a token is expected."""
    return looks_random(value) or (is_distinctive(value) and any(map(str.isdigit, value)))
