"""Values that are assigned to a credential's name, and how to tell them from the code and prose around such names."""

import base64
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from tapdiff.tap.redact.strings import Found
from tapdiff.tap.redact.table import Pattern
from tapdiff.tap.redact.values import (
    KEY_LENGTH,
    NAME_SUFFIX,
    OTHER_PASSWORD_NAMES,
    NameKind,
    checksum,
    is_cut_when_repeated,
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
_SECTION_BYTES = 400  # and the heading of an INI file's section

# A name outside ASCII may be escaped, so its hint has both spellings.
_ESCAPED_NAMES = re.sub(r"[^\0-~]", lambda letter: rf"\\+u{ord(letter[0]):04x}", OTHER_PASSWORD_NAMES)
_NAMES = (
    r"pass(?:word|wd|phrase|code)?|pwd?|sec(?:ret|ret_?string|urestring)|token|key(?:-data)?|credentials?"
    rf"|auth(?:orization)?|jwt|_pat|_salt|{OTHER_PASSWORD_NAMES}"
)
_NAME_END = f"(?i:(?:{_NAMES}){NAME_SUFFIX})"
_NAME_END_HINT = f"(?i:(?:{_NAMES}|{_ESCAPED_NAMES}){NAME_SUFFIX})"
_NAME_CHARACTERS = f"{string.ascii_letters}{string.digits}_.-".encode()
_NAME_WORD = re.compile(rb"(?i:api|access|secret|private|licen[cs]e|client|auth) \Z")  # as in "API key"
_OPERATOR_HINT = "(?:{})".format(
    "|".join(
        [
            r"""\\*["'`]\]? *[:=,]>?\s*(?:["'`\\]|\d{4}|\{(?:\s|\\+[rn])*\\*"[vV]alue)""",  # after a quoted name
            r"""\\*['`]\]? *[:=]|\\*"(?:\] *=| \{)""",
            r"""[*`]*[ \t]*(?:[:=>|]|<[-/]|\?\?|%3[dD]|\([\\"']|是|：)""",  # noqa: RUF001
            r"\\+[ut]",  # an escape may be any of them
            r"""["',\\]*(?:\\+[rn]|\s)+[\\"']*value""",
            r" (?:is|was|provided|received|for)\b",
        ]
    )
)
_OPERATOR = r"""(?x:
    (?P<closed>["'`]?)\]?\**
    (?P<operator>
        (?:,?\s+|,|:\s*\{\s*)["']?[vV]alue["']?[:=]\s*          # a name and a value in two fields
      | [ ]\{[^{}]{0,200}?\bdefault[ ]*=[ ]*(?=")                  # a variable of Terraform
      | </key>\s*<string>
      | :[ ]?&?(?:str|string|String)[ ]?=[ ]?                   # a declaration with a type
      | :(?:[ ][|>][+-]?)?[ ]*\r?\n[ \t]*(?=["']|[^\s:]+[ \t]*(?:[\r\n]|\Z))  # a value on the next line
      | [ \t]*(?::[=-]|=>|=(?!=)|:(?!:)|<-|%3[dD]|是|：)(?:\*\*)?[ \t]*
      | (?<=["']),[ ]*(?=["'])                                  # two arguments, as in setenv
      | (?:\(|[ ](?:\|\||\?\?)[ ])(?=["'])                      # a setter, or a default
      | [ ]+\|[ ](?=\S+[ ]+\|)                                  # a table
      | >(?:<!\[CDATA\[|(?=[^<\s]+</))                          # XML
      | [ ](?:for[ ]\S{1,40}[ ])?(?:is|was|provided|received):?[ ]
    )
)"""  # noqa: RUF001
# Without quotes, a value ends at a space, the next setting, closing punctuation, or Chinese or Japanese text.
_VALUE = r"""(?x:
    (?:!!str[ ]|&[a-z]+[ ](?=\w)|(?:[bru]|Secret\w*\(|""|'')(?=["']))?     # YAML's marks, or a string's prefix
    (?P<quote>["'`])?(?i:(?:bearer|basic|token|bot|ssws)[ ])?
    (?P<value>(?(quote)
        (?![\s,:;)}\]])(?:(?!(?P=quote))[^"\r\n]|"(?=\w)|''(?=\w))++
      | (?:(?![&;,][\w .-]{1,30}=|%26|</|\]\]>|\)?\]\(|(?:[.,;:)}\]]|\*\*){1,8}(?:[\s"'`]|\Z))[^\s"'`\xe3-\xe9\xef])++
    ))
)"""

_PROSE_LISTING = re.compile(
    rb"""ass(?:words(?::| are) ([a-z]+(?:(?:, ?| and )[a-z]+)+)|phrase is (?:'|\\+")([a-z]++)(?![\w -]))"""
)
_LISTED_WORD = re.compile(rb"""[^\s"',;]+""")
_ITEMS = {  # by the group that holds them
    "value": re.compile(rb".+"),
    "words": _LISTED_WORD,
    "list": re.compile(rb"""(?<=["'])[^\s"',:]++(?=["'](?!\s*:))"""),
}

# Before a name: indentation, the marks of a diff or a comment, a line number, or a shell's keyword.
_LINE_START = re.compile(rb"(?:\A|[\r\n\"'])(?:[-+#\s\d:|]|\xe2\x86\x92)*(?:export |ENV |set )?\Z")
_QUALIFIED_KEY = re.compile(r"\w(?:[_.-]key|Key|_KEY)")

# Values that are no secret
_LOCATION = re.compile(r"\w+://|arn:|[.~]{0,2}/[a-z._-]+/|[.~]{1,2}/|[A-Z]:\\|.*\.(?:json|pem|key|txt|ya?ml)$")
_FILE_KEY = re.compile(r"^[a-z_-]+/|[.:#\\[(]")  # or a regular expression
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
_PROSE_WORD = re.compile(  # after "the password is", and "--password"
    r"\w*(?:ed|ing|able|ible|ive|ory|ary|ly|lich)|secret|private|public|unique|simple|right|ready|there|below|above|hidden"
    r"|forgotten|stolen|different|visible|option|argument|parameter|value|instead|switch",
    re.IGNORECASE,
)
# A word or two that a story, a riddle or a game calls its password. Nobody's passphrase is that short.
_WORDS = re.compile(r"[A-Za-z]+(?: [A-Za-z]+)?!?")
_OF_A_GAME = re.compile(rb"(?i:(?:secret|magic|hidden|correct|right|today's) password|passphrase)\Z")
# With no owner, the word after "the password is" mostly says what a password is like.
_OWNER = re.compile(rb"(?i:\b(?:(?:my|our)(?: \w+)?|admin|root|database|db|wi-?fi)) \Z")
_END_OF_SENTENCE = re.compile(rb"""[.,!]?(?:[\r\n"]|\Z)|[.,!] | and """)
_END_OF_LINE = re.compile(rb"""[\r\n"]|\Z| +#""")
_SECTION = re.compile(rb"^\W*\[[\w .-]+\]\r?$", re.MULTILINE)
_OTHER_SETTING = re.compile(rb"\w=(?:[^\s,(]+ )?\Z")  # as in host=db password=..., where arguments have commas
_SETTER = re.compile(r"\b(?:set|with)")
_SETS_VARIABLE = re.compile(rb"(?:ENV|setenv|set -\w+) \Z")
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
        if _TERM.fullmatch(value) or self._names_variable():
            return False
        if self.kind is NameKind.TOKEN:  # with a hyphen, a "secret" is rather the name of one
            return bool(self.context) and self.name.lower() == "secret" and _is_mixed(value) and "-" not in value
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


def _assigned_secret(match: re.Match[bytes]) -> Iterator[Found]:
    before, name = _name_ending_at(match)
    operator, value = match["operator"].strip(), match["value"].decode(errors="replace")
    if match["closed"] == b'"' and not match["quote"]:  # a number or a constant of JSON, which keeps its type
        if (digits := re.match(r"\d{4,}(?![\w.])", value)) and name_kind(name) is NameKind.PASSWORD:
            start = match.start("value")
            yield Found(start, start + digits.end(), replacement=b"%d" % checksum(digits[0]))
        return
    if operator == b"," and not name.isupper():
        return  # a list of names
    if operator == b"(" and not (_SETTER.search(name) or looks_like_key(value)):
        return  # a prompt, or the name of a secret to fetch
    if match["operator"].startswith(b" ") and operator[:1].isalpha() and b"alue" not in operator:  # a sentence
        if _WORDS.fullmatch(value) and _OF_A_GAME.search(before + name.encode()):
            return
        is_owned = operator.startswith(b"for ") or _OWNER.search(before)
        is_last = is_owned and _is_plain_word(value) and _END_OF_SENTENCE.match(match.string, match.end())
        is_meant = _is_plain_word(value.lower()) if match["quote"] else is_last
        assignment = _Assignment(name, name_kind(name), value, _Context.QUOTED if is_meant else _Context.CODE_OR_PROSE)
    elif name.lower() == "pass" and operator == b":":  # a test's result, or a ticket, unless it is YAML
        is_setting = name.islower() and _LINE_START.search(before) and _is_mixed(value)
        assignment = _Assignment(name, NameKind.PASSWORD if is_setting else NameKind.TOKEN, value)
    else:
        assignment = _Assignment(name, _variable_kind(name), value, _context(match, before, name))
    if assignment.is_secret():
        yield Found(*match.span("value"), has_echoes=True)


def _secret_after_space(match: re.Match[bytes]) -> Iterator[Found]:
    before, name = _name_ending_at(match)
    value, kind = match["value"].decode(errors="replace"), _variable_kind(name)
    is_option = name.startswith("--") and not value.startswith("-")
    is_word = bool(match["quote"] and name.isupper()) or (
        _is_plain_word(value) and bool(is_option or _SETS_VARIABLE.search(before))
    )
    is_password = kind is NameKind.PASSWORD and (is_word or _is_mixed(value))
    is_long = len(value) >= _SHORTEST_TOKEN and value.isalnum() and looks_like_token(value)
    is_meant = is_password or is_long or (is_option and any(map(str.isdigit, value))) or looks_random(value)
    if is_meant and _Assignment(name, kind, value, _Context(is_password and is_word)).is_secret():
        yield Found(*match.span("value"), has_echoes=True)


def passwords_in_prose(body: bytes) -> Iterator[Found]:
    """Yield the words that a sentence lists as passwords. Nothing tells them from its other words, so they stay."""
    for listing in _PROSE_LISTING.finditer(body):
        yield from (Found(*word.span()) for word in _LISTED_WORD.finditer(body, *listing.span(listing.lastindex or 0)))


def _likely_secrets(match: re.Match[bytes]) -> Iterator[Found]:
    """Yield the values that look the part, where a name says little: it may as well be TOKEN_TYPE, or `keys`."""
    name = _name_ending_at(match)[1]
    kind, group = _variable_kind(name), match.lastgroup or ""
    for item in _ITEMS[group].finditer(match.string, *match.span(group)):
        value = item[0].decode(errors="replace")
        is_likely = _is_mixed(value) if kind is NameKind.PASSWORD else looks_like_key(value)
        if is_likely and _Assignment(name, kind, value).is_secret():
            yield Found(*item.span(), has_echoes=True)


def _is_mixed(value: str) -> bool:
    """Return whether the value mixes letters with digits or signs, as a password does, and is no type or address."""
    return is_cut_when_repeated(value) and not value.isalpha() and not re.search(r"[(/:_]|\.[a-z]", value)


def _is_plain_word(value: str) -> bool:
    return bool(_PLAIN_WORD.fullmatch(value)) and not _PROSE_WORD.fullmatch(value)


def _is_code(value: str) -> bool:
    return bool(_CALL.match(value) or _TYPE.fullmatch(value) or _REFERENCE.match(value))


def _name_ending_at(match: re.Match[bytes]) -> tuple[bytes, str]:
    """Return what precedes the name whose last word was matched, and the whole name."""
    window = match.string[max(match.start() - _NAME_BYTES, 0) : match.start()]
    word = _NAME_WORD.search(window)
    before = window[: word.start()] if word else window.rstrip(_NAME_CHARACTERS)
    return before, (window[len(before) :] + match["name"]).decode(errors="replace")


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
    if operator == b"=" and not match["quote"] and _OTHER_SETTING.search(before):
        return _Context.SETTING
    if match["quote"] or operator == b">":
        return _Context.CODE_OR_PROSE if operator.strip() == b"," else _Context.QUOTED
    is_whole_line = _LINE_START.search(before) and _END_OF_LINE.match(match.string, match.end())
    if is_whole_line and operator.startswith(b":") and not name.isupper() and _is_yaml_word(match, name, value):
        return _Context.QUOTED
    in_section = _SECTION.search(match.string, max(match.start() - _SECTION_BYTES, 0), match.start())
    if is_whole_line and in_section and operator == b" = " and not _is_code(value):
        return _Context.SETTING
    if name.isupper():
        is_setting = b" =" not in operator and not _is_code(value)  # or it is a constant, or has a type
    else:
        is_setting = (
            operator == b"=" and not _VARIABLE.fullmatch(value) and not _is_code(value)
        )  # or it is a keyword argument
    return _Context.SETTING if is_whole_line and is_setting else _Context.CODE_OR_PROSE


def _is_yaml_word(match: re.Match[bytes], name: str, value: str) -> bool:
    """Return whether `name: value` on a line of its own is YAML, and not a type or the last member of an object."""
    is_word = _PLAIN_WORD.fullmatch(value.lower() if name.istitle() else value)
    return bool(is_word or _is_encoded_word(value)) and not _END_OF_OBJECT.match(match.string, match.end())


def _is_encoded_word(value: str) -> bool:
    """As in a Kubernetes secret."""
    try:
        return base64.b64decode(value, validate=True).isalnum()
    except ValueError:
        return False


NAMED_VALUES = [
    Pattern(
        "assignment", _NAME_END_HINT + _OPERATOR_HINT, f"(?P<name>{_NAME_END}){_OPERATOR}{_VALUE}", _assigned_secret
    ),
    Pattern(
        "word after a name",  # as in a command line, SQL, a Dockerfile or .netrc
        rf"""{_NAME_END}(?:\t| +)(?:[\\"']|[^\s\d"]{{0,19}}\d|[^\s"]{{20}})|{_NAME_END}\\+t|PASSWORD |--password """,
        rf"(?P<name>-{{,2}}{_NAME_END})[ \t]+{_VALUE}",
        _secret_after_space,
    ),
    Pattern(
        "variable with a suffix",  # that says what the key is for, as in API_KEY_OPENAI
        r"(?:KEY|TOKEN|SECRET|PASSWORD)_[A-Z\d]+(?:=|: |\\+u003[dD])",
        rf"(?P<name>KEY|TOKEN|SECRET|PASSWORD)_(?!IDS?\b|NAME|ADDR|HASH|SHA|MINT|FINGER)[A-Z\d]+(?:=|: ){_VALUE}",
        _likely_secrets,
    ),
    Pattern(
        "list",
        r"""(?i:keys|tokens|secrets|passwords)(?:[\\"']|u0022)*(?:=| ?\\+u003[dD]| ?[:=] ?\[)""",
        r"""(?P<name>(?i:key|token|secret|password))[sS]["']?(?: ?[:=] ?\[(?P<list>[^\]]*+)|=(?P<words>\S++))""",
        _likely_secrets,
    ),
]
