"""Values that are assigned to a credential's name, and how to tell them from the code and prose around such names."""

import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from tapdiff.tap.redact.strings import Found
from tapdiff.tap.redact.values import (
    KEY_LENGTH,
    NAME_SUFFIX,
    NameKind,
    is_distinctive,
    is_placeholder,
    looks_like_key,
    looks_like_token,
    looks_random,
    name_kind,
)

_SHORTEST_PASSWORD = 4
_SHORTEST_TOKEN = 16  # under a name that can also mean a unit of text or a coin
_SHORTEST_QUERY_KEY = 30  # a shorter `?key=` is more often the id of a file or a record
_NAME_BYTES = 80  # how far back a name and the start of its line are sought

_NAME_END = (
    r"(?i:(?:pass(?:word|wd|phrase|code)?|pwd|secret|token|key(?:-data)?|credentials?|auth(?:orization)?|jwt)"
    rf"{NAME_SUFFIX})"
)
_NAME_CHARACTERS = f"{string.ascii_letters}{string.digits}_.-".encode()
_NAME_WORD = re.compile(rb"(?i:api|access|secret|private|licen[cs]e|client|auth) \Z")  # as in "API key"
_OPERATOR_HINT = "(?:{})".format(
    "|".join(
        [
            r"""\\*["'`]\]? *[:=,]>?\s*["'`\\]""",  # after a quoted name, before a quoted value
            r"""\\*['`]\]? *[:=]|\\*"\] *=""",
            r"[*`]*[ \t]*[:=>]",
            r"\\+[ut]",  # an escape may be any of them
            r"""["',\\]*(?:\\+[rn]|\s)+[\\"']*value""",
            r" (?:is|was|provided|received)\b",
        ]
    )
)
_OPERATOR = r"""(?x:
    (?P<closed>["'`]?)\]?\**
    (?P<operator>
        ,?\s+["']?value["']?:\s* | ,"value":\s*                 # a name and a value in two fields
      | :[ ]?(?:str|string|String)[ ]?=[ ]?                     # a declaration with a type
      | [ \t]*(?::[=-]|=>|=(?!=)|:(?!:))(?:\*\*)?[ \t]*
      | (?<=["']),[ ]*(?=["'])                                  # two arguments, as in setenv
      | >(?=[^<\s]+</)                                          # XML
      | [ ](?:is|was|provided|received):?[ ]
    )
)"""
# Without quotes, a value ends at a space, the next setting, closing punctuation, or Chinese or Japanese text.
_VALUE = r"""(?x:
    (?P<quote>["'`])?(?i:(?:bearer|basic|token)[ ])?
    (?P<value>(?(quote)
        (?![\s,:;)}\]])(?:(?!(?P=quote))[^"\r\n]|"(?=\w))++
      | (?:(?![&;,][\w .-]{1,30}=|</|\)?\]\(|(?:[.,;:)}\]]|\*\*){1,8}(?:[\s"'`]|\Z))[^\s"'`\xe3-\xe9\xef])++
    ))
)"""

ASSIGNMENT_HINT = _NAME_END + _OPERATOR_HINT
ASSIGNMENT = f"(?P<name>{_NAME_END}){_OPERATOR}{_VALUE}"
AFTER_SPACE_HINT = rf"""{_NAME_END} (?:[\\"']|[^\s\d"]{{0,19}}\d|[^\s"]{{20}})"""
AFTER_SPACE = f"(?P<name>{_NAME_END}) {_VALUE}"

# Before a name: indentation, the marks of a diff or a comment, a line number, or a shell's keyword.
_LINE_START = re.compile(rb"(?:\A|[\r\n\"'])(?:[-+#\s\d:|]|\xe2\x86\x92)*(?:export |ENV |set )?\Z")
_QUALIFIED_KEY = re.compile(r"\w(?:[_.-]key|Key|_KEY)")

# Values that are no secret
_LOCATION = re.compile(r"\w+://|arn:|[.~]{0,2}/[a-z._-]+/|[.~]{1,2}/|[A-Z]:\\|.*\.(?:json|pem|key|txt|ya?ml)$")
_FILE_KEY = re.compile(r"^[a-z_-]+/|[.:#]")
_CALL = re.compile(r"[&*@!]?(?:[a-z_]{2}|[A-Z][a-z]{2})[\w.:]*[(\[<]|\w+\.[\w.]+\(|[(\[{]")
_REFERENCE = re.compile(r"(?:os|process|env|self|this|config|settings|args|var|secrets)\.\w|[\w.]+[(\[]$")
_TYPE = re.compile(r"[\w.]*(?:Key|Token|Secret|Credential|Auth)(?:[A-Z][a-z]*|s)*")
_VARIABLE = re.compile(
    r"[&*@:]?[A-Za-z_]\w*(?:(?:\??\.|->|::)\w+)+!?|[A-Za-z\d]*_\w*|(?i:\w*(?:password|secret|token|key)\d?)"
)
_CONSTANT = re.compile(r"[A-Z\d]*_[A-Z\d_]*[A-Z]")
_TERM = re.compile(r"(?i:base|sha|md|utf|aes|rsa|hs|argon|pbkdf|oauth|u?int)-?\d+[a-z-]*|\d+-\d+|\d+-[a-z]+")
# What a schema, a form or a validation error has under "password".
_TYPE_NAME = r"str|string|text|bytes|binary|(?:var)?char|any|unknown|object|bool(?:ean)?|int(?:eger)?|number|hash"
_RULE_OR_STATE = (
    r"(?:in|un|mis)?(?:valid|correct|known|set|match|secure)|required|optional|nullable|missing|empty|blank"
    r"|wrong|weak|strong|short|long|error|same|random|auto|prompt|reset|show|hide|plain|hashed|masked|encrypted"
    r"|(?:un)?changed|expired|updated|(?:dis|en)abled|confirm(?:ed)?|omitted|sensitive|pass|passwd"
)
_TRANSLATION = (
    r"passwort|kennwort|contrasena|clave|senha|palavra-passe|wachtwoord|salasana|passord|adgangskode|heslo|geslo"
    r"|haslo|lozinka|parola|parol|sandi"
)
_NO_PASSWORD = re.compile(rf"(?:(?:{_TYPE_NAME}|{_RULE_OR_STATE}|{_TRANSLATION})(?:[|?]|\Z))+", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"[a-z]{5,}")  # a class has a capital, and most variables are shorter or have several words
_END_OF_OBJECT = re.compile(rb"\s*[})]")
_SENTENCE = re.compile(r"^[^a-z]|[.:?]$|\b(?:a|an|the|is|be|to|of|for|in|or|not?|must|too|your?|password)\b")


class _Context(IntEnum):
    """How surely a value is meant literally."""

    CODE_OR_PROSE = 0
    QUOTED = 1
    SETTING = 2  # of an environment, a settings file, a connection string or a command line


@dataclass(frozen=True)
class _Assignment:
    name: str
    kind: NameKind
    value: str
    context: _Context = _Context.CODE_OR_PROSE

    def is_secret(self) -> bool:
        value = self.value
        if not self.kind or len(value) < _SHORTEST_PASSWORD or is_placeholder(value) or _LOCATION.match(value):
            return False
        if " " in value:
            return self.kind is NameKind.PASSWORD and self._is_passphrase()
        if not self.context and _is_code(value):
            return False
        if self.kind is NameKind.AMBIGUOUS:
            return self._is_key()
        if looks_random(value) and not value.startswith("0x"):  # a token's address on a blockchain
            return self.kind > NameKind.TOKEN or len(value) >= _SHORTEST_TOKEN
        if self.kind is NameKind.TOKEN or _TERM.fullmatch(value) or self._names_variable():
            return False
        return self._is_password() if self.kind is NameKind.PASSWORD else self._is_chosen_key()

    def _is_passphrase(self) -> bool:
        return self.context is _Context.SETTING or (self.value.isascii() and not _SENTENCE.search(self.value))

    def _is_key(self) -> bool:
        """`azure_key` and `?key=` may hold one. A bare `key` elsewhere is that of a map."""
        is_in_query = self.context is _Context.SETTING and len(self.value) >= _SHORTEST_QUERY_KEY
        is_named = is_in_query or bool(_QUALIFIED_KEY.search(self.name))
        return is_named and looks_like_key(self.value) and not _FILE_KEY.search(self.value)

    def _names_variable(self) -> bool:
        if not _VARIABLE.fullmatch(self.value):
            return False
        return not self.context or bool(_CONSTANT.fullmatch(self.value)) or self.value.lower() in self.name.lower()

    def _is_chosen_key(self) -> bool:
        """A key that a person made up, as for a local gateway."""
        is_unbroken = self.context is _Context.QUOTED and self.value.isalnum() and len(self.value) >= KEY_LENGTH
        is_meant = is_unbroken or self.context is _Context.SETTING
        return looks_like_token(self.value) or (is_meant and is_distinctive(self.value))

    def _is_password(self) -> bool:
        if self.context is _Context.SETTING or re.search(r"\d|\w[!#$%&*@^]", self.value):
            return True
        return self.context is _Context.QUOTED and self.value.isascii() and not _NO_PASSWORD.fullmatch(self.value)


def assigned_secret(match: re.Match[bytes]) -> Iterator[Found]:
    """Yield the value of a match of ASSIGNMENT, if it is a secret."""
    before, name = _name_ending_at(match)
    operator = match["operator"].strip()
    if match["closed"] == b'"' and not match["quote"]:
        return  # a number or a constant of JSON, which must stay valid
    if operator == b"," and not name.isupper():
        return  # a list of names
    value = match["value"].decode(errors="replace")
    if operator.rstrip(b":").isalpha() and operator != b"value:":  # a sentence
        is_quoted = match["quote"] and value.isalpha()
        assignment = _Assignment(name, name_kind(name), value, _Context.QUOTED if is_quoted else _Context.CODE_OR_PROSE)
    else:
        assignment = _Assignment(name, _variable_kind(name), value, _context(match, before, name))
    if assignment.is_secret():
        yield Found(*match.span("value"), has_echoes=True)


def secret_after_space(match: re.Match[bytes]) -> Iterator[Found]:
    """Yield the value of a match of AFTER_SPACE, if it is an option's, or random as in a Dockerfile or .netrc."""
    _, name = _name_ending_at(match)
    value = match["value"].decode(errors="replace")
    is_option = name.startswith("--") and not value.startswith("-") and any(map(str.isdigit, value))
    is_long = len(value) >= _SHORTEST_TOKEN and value.isalnum() and looks_like_token(value)
    if (is_option or is_long or looks_random(value)) and _Assignment(name, _variable_kind(name), value).is_secret():
        yield Found(*match.span("value"), has_echoes=True)


def _is_code(value: str) -> bool:
    return bool(_CALL.match(value) or _TYPE.fullmatch(value) or _REFERENCE.match(value))


def _name_ending_at(match: re.Match[bytes]) -> tuple[bytes, str]:
    """Return what precedes the name whose last word was matched, and the whole name."""
    window = match.string[max(match.start() - _NAME_BYTES, 0) : match.start()]
    word = _NAME_WORD.search(window)
    before = window[: word.start()] if word else window.rstrip(_NAME_CHARACTERS)
    return before, (window[len(before) :] + match["name"]).decode()


def _variable_kind(name: str) -> NameKind:
    """An environment variable's name says more: DB_PASS holds a password, and first_pass does not."""
    kind = name_kind(name)
    if not kind or not name.isupper():
        return kind
    if name.endswith(("_PASS", "_SECRET", "SECRET_KEY")):
        return NameKind.PASSWORD
    return NameKind(kind + 1) if kind < NameKind.CREDENTIAL else kind


def _context(match: re.Match[bytes], before: bytes, name: str) -> _Context:
    operator = match["operator"]
    value = match["value"].decode(errors="replace")
    if not match["quote"] and _REFERENCE.match(value):
        return _Context.CODE_OR_PROSE
    if operator == b"=" and (name.isupper() or name.startswith("-") or before.endswith((b";", b"?", b"&"))):
        return _Context.SETTING
    if match["quote"] or operator == b">":
        return _Context.CODE_OR_PROSE if operator.strip() == b"," else _Context.QUOTED
    is_whole_line = _LINE_START.search(before) and match.string[match.end() : match.end() + 1] in b'\r\n"'
    if is_whole_line and operator == b": " and name.islower() and _is_yaml_word(match, value):
        return _Context.QUOTED
    if name.isupper():
        is_setting = b" =" not in operator and not _is_code(value)  # or it is a constant, or has a type
    else:
        is_setting = (
            operator == b"=" and not _VARIABLE.fullmatch(value) and not _is_code(value)
        )  # or it is a keyword argument
    return _Context.SETTING if is_whole_line and is_setting else _Context.CODE_OR_PROSE


def _is_yaml_word(match: re.Match[bytes], value: str) -> bool:
    """Return whether `name: value` on a line of its own is YAML, and not a type or the last member of an object."""
    return bool(_PLAIN_WORD.fullmatch(value)) and not _END_OF_OBJECT.match(match.string, match.end())
