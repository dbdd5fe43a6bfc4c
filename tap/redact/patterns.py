"""The table of credentials that text gives away: by their shape, or by the name that they are assigned to."""

import base64
import re
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from tapdiff.tap.redact.strings import COLOUR_HINT, Found, Search, compile_hint
from tapdiff.tap.redact.values import (
    KEY_LENGTH,
    NAME_SUFFIX,
    NameKind,
    is_distinctive,
    is_placeholder,
    looks_like_key,
    looks_random,
    name_kind,
)

type _Match = re.Match[bytes]

_SHORTEST_PASSWORD = 4
_SHORTEST_TOKEN = 16  # under a name that can also mean a unit of text or a coin
_NAME_BYTES = 80  # how far back a name and the start of its line are sought


@dataclass(frozen=True)
class Pattern:
    """One kind of credential. A test has a sample for each name."""

    name: str
    hint: str  # for RE2: a few bytes from where `expression` matches, which are the same with or without escapes
    expression: str  # for unescaped text
    secrets: Callable[[_Match], Iterator[Found]]  # the parts of a match to replace, if any

    @cached_property
    def regex(self) -> re.Pattern[bytes]:
        return re.compile(self.expression.encode())


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


# Shapes

# Not inside a word or base64. A key may follow %20, the - of a diff, or the :- of a shell's default.
_KEY_START = r"(?:(?<![\w-])|(?<=%[0-9A-F]{2})|(?<=[-_])(?<![\w-]{2}))"
_UNBROKEN = re.compile(f"[A-Za-z0-9]{{{KEY_LENGTH}}}")  # longer than a word


def _is_varied(rest: str) -> bool:
    """For a prefix and a length that no name has. Documentation repeats one character, or ends in EXAMPLE."""
    return len(set(rest)) > len("Xx") and not rest.endswith("EXAMPLE")


def _is_generated(rest: str) -> bool:
    return (_is_varied(rest) and bool(_UNBROKEN.search(rest))) or looks_random(rest)


def _is_openai_key(rest: str) -> bool:
    """Branches, slugs and ids begin with sk- too. They are shorter between hyphens, or of one case."""
    is_unbroken = _is_varied(rest) and bool(re.search("[A-Za-z0-9]{32}", rest))
    return is_unbroken or (looks_like_key(rest) and rest not in (rest.lower(), rest.upper()))


def _shape(name: str, prefix: str, rest: str, is_key: Callable[[str], bool] = _is_generated) -> Pattern:
    """Return the pattern for keys with a prefix. `is_key` tells the rest of one from a name that has the prefix too."""

    def secrets(match: _Match) -> Iterator[Found]:
        text = _text(match["rest"] or match["truncated"])
        if (is_key if match["rest"] else looks_like_key)(text) and not is_placeholder(text):
            yield Found(*match.span())

    # A stream may stop a few characters short of a key's end.
    return Pattern(name, prefix, rf"{_KEY_START}(?:{prefix})(?:(?P<rest>{rest})|(?P<truncated>[\w-]++\Z))", secrets)


_BASE64_LINES = re.compile(rb"[A-Za-z0-9+/=]{40,}(?:\s+[A-Za-z0-9+/=]{40,})*")
_LAST_BASE64_LINE = re.compile(rb"[A-Za-z0-9+/=]{4,39}(?=[^A-Za-z]{0,40}-----END)")


def _key_block(match: _Match) -> Iterator[Found]:
    """What stands between the lines of base64 stays: line numbers, or the quotes of source code."""
    lines = [Found(*line.span()) for line in _BASE64_LINES.finditer(match.string, *match.span())]
    yield from lines
    if lines and (last := _LAST_BASE64_LINE.search(match.string, lines[-1].end, match.end())):
        yield Found(*last.span())


# Credentials in their context


def _value_if(is_secret: Callable[[str], bool], *, has_echoes: bool = True) -> Callable[[_Match], Iterator[Found]]:
    def secrets(match: _Match) -> Iterator[Found]:
        if is_secret(value := _text(match["value"])) and not is_placeholder(value):
            yield Found(*match.span("value"), has_echoes)

    return secrets


def _is_url_password(value: str) -> bool:
    return value not in ("pass", "pw", "pwd", "port")  # as documentation writes it


def _is_token(value: str) -> bool:
    return looks_random(value) or (is_distinctive(value) and any(map(str.isdigit, value)))


def _is_basic_credential(value: str) -> bool:
    try:
        decoded = base64.b64decode(value, validate=True).decode()
    except ValueError:
        return False
    return ":" in decoded and decoded.isprintable()


_COOKIE = re.compile(rb"([\w.-]++)=?([^;\s]*)")


def _cookies(match: _Match) -> Iterator[Found]:
    for cookie in _COOKIE.finditer(match.string, *match.span("value")):
        if looks_like_key(value := _text(cookie[2])) or (name_kind(_text(cookie[1])) and _is_token(value)):
            yield Found(*cookie.span(2))


# Assignments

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
_VALUE = r"""(?x:
    (?P<quote>["'`])?(?i:(?:bearer|basic|token)[ ])?
    (?P<value>(?(quote)
        (?![\s,:;)}\]])(?:(?!(?P=quote))[^"\r\n]|"(?=\w))++
      | (?:(?![&;,][\w .-]{1,30}=|</|(?:[.,;:)}\]]|\*\*){1,8}(?:[\s"'`]|\Z))[^\s"'`])++
    ))
)"""
_LINE_START = re.compile(rb"(?:\A|[\r\n\"'])(?:[-+#\s\d:|]|\xe2\x86\x92)*(?:export |ENV |set )?\Z")
_LOCATION = re.compile(r"\w+://|arn:|[.~]{0,2}/[a-z._-]+/|[.~]{1,2}/|[A-Z]:\\|.*\.(?:json|pem|key|txt|ya?ml)$")
_QUALIFIED_KEY = re.compile(r"\w(?:[_.-]key|Key|_KEY)")
_FILE_KEY = re.compile(r"^[a-z_-]+/|[.:#]")
_CALL = re.compile(r"[&*@!]?(?:[a-z_]{2}|[A-Z][a-z]{2})[\w.:]*[(\[<]|\w+\.[\w.]+\(|[(\[{]")
_TYPE = re.compile(r"\w*(?:Key|Token|Secret|Credential|Auth)(?:[A-Z][a-z]*|s)*")
_VARIABLE = re.compile(
    r"[&*@:]?[A-Za-z_]\w*(?:(?:\??\.|->|::)\w+)+!?|[A-Za-z\d]*_\w*|(?i:\w*(?:password|secret|token|key)\d?)"
)
_PLAIN_WORD = re.compile("[A-Za-z][a-z]{,10}")
_TERM = re.compile(r"(?i:base|sha|md|utf|aes|rsa|hs|argon|pbkdf|oauth|u?int)-?\d+[a-z-]*|\d+-\d+|\d+-[a-z]+")


@dataclass(frozen=True)
class _Assignment:
    name: str
    value: str
    is_setting: bool = False  # of an environment, a settings file or a command line
    is_literal: bool = False  # the value cannot be a variable: it is quoted, or a setting
    is_sentence: bool = False

    @property
    def is_secret(self) -> bool:
        kind, value = self._kind(), self.value
        if not kind or len(value) < _SHORTEST_PASSWORD or is_placeholder(value) or _LOCATION.match(value):
            return False
        if " " in value:
            return kind is NameKind.PASSWORD and (self.name.isupper() or "phrase" in self.name) and value.islower()
        if not self.is_literal and (_CALL.match(value) or _TYPE.fullmatch(value)):
            return False
        if kind is NameKind.AMBIGUOUS:  # azure_key, but neither a bare key nor a file's
            return bool(_QUALIFIED_KEY.search(self.name)) and looks_like_key(value) and not _FILE_KEY.search(value)
        if looks_random(value) and not value.startswith("0x"):  # a token's address on a blockchain
            return kind > NameKind.TOKEN or len(value) >= _SHORTEST_TOKEN
        if kind is NameKind.TOKEN or _TERM.fullmatch(value) or not value.isascii():
            return False
        if _VARIABLE.fullmatch(value) and (
            not self.is_literal or value.isupper() or value.lower() in self.name.lower()
        ):
            return False
        if kind is NameKind.CREDENTIAL:
            is_no_phrase = self.is_setting or (self.is_literal and bool(_UNBROKEN.fullmatch(value)))
            return _is_token(value) or (is_no_phrase and is_distinctive(value))
        if _PLAIN_WORD.fullmatch(value):  # in a message or a form, that is a label or a rule: "Passwort", "required"
            return self.is_setting
        return self.is_literal or bool(re.search(r"\d|\w[!#$%&*@^]", value))

    def _kind(self) -> NameKind:
        """An environment variable's name says more: DB_PASS holds a password, and first_pass does not."""
        kind = name_kind(self.name)
        if not self.name.isupper() or not kind or self.is_sentence:
            return kind
        if self.name.endswith(("_PASS", "_SECRET", "SECRET_KEY")):
            return NameKind.PASSWORD
        return NameKind(min(kind + 1, max(kind, NameKind.CREDENTIAL)))


def _name_ending_at(match: _Match) -> tuple[bytes, str]:
    """Return what precedes the name whose last word was matched, and the whole name."""
    window = match.string[max(match.start() - _NAME_BYTES, 0) : match.start()]
    word = _NAME_WORD.search(window)
    before = window[: word.start()] if word else window.rstrip(_NAME_CHARACTERS)
    return before, _text(window[len(before) :] + match["name"])


def _assigned(match: _Match) -> Iterator[Found]:
    before, name = _name_ending_at(match)
    operator, value = match["operator"], _text(match["value"])
    if match["closed"] == b'"' and not match["quote"]:
        return  # a number or a constant of JSON, which must stay valid
    is_sentence, is_argument = operator.strip(b" :").isalpha(), operator.strip() == b","
    if is_argument and not name.isupper():
        return  # a list of names
    is_setting = operator == b"=" and (name.isupper() or name.startswith("-") or before.endswith((b";", b"?", b"&")))
    if not match["quote"] and match.string[match.end() : match.end() + 1] in b'\r\n"':  # alone on its line
        is_variable = not name.isupper() and (operator != b"=" or "_" in value or "." in value)
        is_setting |= not is_variable and b" =" not in operator and bool(_LINE_START.search(before))
    is_literal = is_setting or operator == b">" or bool(match["quote"] and not is_argument and not is_sentence)
    if _Assignment(name, value, is_setting, is_literal, is_sentence).is_secret:
        yield Found(*match.span("value"), has_echoes=True)


def _after_space(match: _Match) -> Iterator[Found]:
    """An option's value, or a random word after a credential's name, as in a Dockerfile or .netrc."""
    _, name = _name_ending_at(match)
    value = _text(match["value"])
    is_option = name.startswith("--") and not value.startswith("-") and any(map(str.isdigit, value))
    if (is_option or looks_random(value)) and _Assignment(name, value).is_secret:
        yield Found(*match.span("value"), has_echoes=True)


_ALNUM = "[A-Za-z0-9]"
_URL_SAFE = r"[\w-]"
_SLASH = r"\\*/"  # some encoders escape it

PATTERNS = [
    # Model providers. Anthropic, OpenRouter, DeepSeek, LiteLLM and Langfuse use OpenAI's prefix.
    _shape("OpenAI", "sk-", rf"{_URL_SAFE}{{20,}}", _is_openai_key),
    _shape("Google API", "AIza", rf"(?<![+/]AIza){_URL_SAFE}{{35}}(?![\w+/-])", _is_varied),
    _shape("Google OAuth", r"ya29\.|GOCSPX-", r"[\w-]{24,}(?:\.[\w-]{20,})*"),
    _shape("Groq, xAI, Perplexity, Cerebras", "gsk_|xai-|pplx-|csk-", rf"{_ALNUM}{{34,}}"),
    _shape("Hugging Face", "hf_", rf"{_ALNUM}{{34,}}"),
    _shape("Replicate, Fireworks", "r8_|fw_", rf"{_ALNUM}{{24,}}"),
    _shape("NVIDIA, Pinecone, Tavily, LangSmith", "nvapi-|pcsk_|tvly-|lsv2_(?:pt|sk)_", rf"{_URL_SAFE}{{30,}}"),
    _shape("Amazon Bedrock", "ABSKQmVkcm9ja|bedrock-api-key-", r"[A-Za-z0-9+/=]{60,}"),
    # Clouds and hosts
    _shape("AWS access key id", "AKIA|ASIA", r"[A-Z0-9]{16}(?![\w+])", _is_varied),
    _shape("DigitalOcean", "do[opr]_v1_", "[0-9a-f]{64}"),
    _shape("Databricks", "dapi", r"[0-9a-f]{32}\b(?:-\d)?"),
    _shape("Supabase, Netlify, PlanetScale", "sbp_|sb_secret_|nfp_|pscale_(?:pw|tkn)_", rf"{_URL_SAFE}{{30,}}"),
    _shape("Vault, Doppler", r"hv[sb]\.|dp\.(?:pt|st|sa)\.", r"(?:[a-z_]{1,30}\.)?[\w-]{24,}"),
    _shape("Tailscale", "tskey-", rf"{_URL_SAFE}{{30,}}"),
    # Code and packages
    _shape("GitHub", "gh[pousr]_", rf"{_ALNUM}{{34,}}", _is_varied),
    _shape("GitHub fine-grained", "github_pat_", r"\w{60,}", _is_varied),
    _shape("GitLab", "gl(?:pat|dt|rt|ptt|cbt|oas)-", r"[\w-]{20,}(?:\.[0-9a-z]{2}\.[0-9a-z]{9})?", _is_varied),
    _shape("npm", "npm_", rf"{_ALNUM}{{36,}}"),
    _shape("PyPI", "pypi-AgE", rf"{_URL_SAFE}{{50,}}"),
    _shape("Docker, RubyGems", "dckr_[po]at_|rubygems_", rf"{_URL_SAFE}{{27,}}"),
    _shape("Atlassian", "ATATT3", r"[\w=-]{100,}"),
    # Services
    _shape("Stripe", "[sr]k_(?:live|test)_|whsec_", r"[A-Za-z0-9]{20}[A-Za-z0-9+/=]*", _is_varied),
    _shape("Shopify, Square", "shp(?:at|ca|pa|ss)_|sq0(?:atp|csp)-", rf"{_URL_SAFE}{{22,}}"),
    _shape("Slack", "xox[abeprs]-|xapp-", rf"\d{_URL_SAFE}{{20,}}", _is_varied),
    _shape("SendGrid", r"SG\.", r"[\w-]{22}\.[\w-]{43}"),
    _shape("Linear, Notion, Figma, Postman", "lin_api_|ntn_|figd_|PMAK-", rf"{_URL_SAFE}{{40,}}"),
    _shape("Grafana, Sentry", "gl(?:c|sa)_|sntry[su]_", r"[\w+/=]{32,}"),
    Pattern("Telegram", r"\d\d:AA", r"(?<=\d{6})\d\d:(?P<value>AA[\w-]{33})(?![\w-])", _value_if(looks_random)),
    Pattern(
        "Slack or Discord webhook",
        r"hooks\.slack\.com|discord(?:app)?\.com",
        r"[a-z.]+/(?:services/\w+|api/webhooks)/\w+/(?P<value>[\w-]{20,})",
        _value_if(_is_varied),
    ),
    # Formats
    Pattern(
        "JSON Web Token",
        "eyJ",
        rf"{_KEY_START}(?P<value>eyJ[\w=-]{{5,}}+\.(?:eyJ[\w=-]*+|(?:[\w-]*+\.){{2}}[\w-]++)\.[\w=-]{{8,}})",
        _value_if(_is_varied, has_echoes=False),
    ),
    _shape("age", "AGE-SECRET-KEY-1", "[0-9A-Z]{58}", _is_varied),
    Pattern(
        "private key",
        "PRIVATE KEY(?: BLOCK)?-----",
        r"PRIVATE KEY(?: BLOCK)?-----(?:[^-]++|-(?!----))*+(?:-----END [A-Z ]+-----)?",
        _key_block,
    ),
    # Context
    Pattern(
        "password in a URL",
        rf":{_SLASH}{_SLASH}[\w.%+@-]{{0,64}}:[^/\s\"]{{0,32}}[@\w]",
        r"""://[\w.%+@-]*:(?!\d+[/?#,])(?P<value>[^\s/"'`<>]{1,256})@(?=[\w\[])""",
        _value_if(_is_url_password),
    ),
    Pattern(
        "key as a URL's user",
        rf":{_SLASH}{_SLASH}[\w-]{{20}}",
        r"://(?P<value>[\w-]++)(?::(?:x-oauth-basic)?)?@",
        _value_if(looks_like_key),
    ),
    Pattern(
        "signed URL",
        r"(?:[sS]ig|[sS]ignature)(?:=|\\+u003[dD])",
        r"(?:(?<=[?&;])|(?<=X-Amz-)|(?<=X-Goog-))(?i:sig|signature)=(?P<value>[\w%+/=~-]{20,})",
        _value_if(looks_random),
    ),
    Pattern(
        "bearer token",
        r"(?i:bearer) [\w.~-]{0,11}[\w+/\\]{9}",
        r"(?i:bearer) (?P<value>[\w.~+/|-]*[\w+/]=*)",
        _value_if(_is_token),
    ),
    Pattern(
        "basic authentication",
        r"Basic [A-Za-z0-9]{8}",
        r"Basic (?P<value>[A-Za-z0-9+/]+=*)",
        _value_if(_is_basic_credential),
    ),
    Pattern(
        "curl's user and password",
        r""" (?:-u|--user) [\\"']*[\w.@-]{1,64}:""",
        r""" (?:-u|--user) ["']?[\w.@-]+:(?!\d+\b)(?P<value>[^\s"'`/]{6,})""",
        _value_if(_is_token),
    ),
    Pattern("cookie header", r"""[Cc]ookie[\\"']*:""", r"""[Cc]ookie["']?: ?["']?(?P<value>[^\r\n"']+)""", _cookies),
    Pattern("assignment", _NAME_END + _OPERATOR_HINT, f"(?P<name>{_NAME_END}){_OPERATOR}{_VALUE}", _assigned),
    Pattern(
        "option or word after a name",
        rf"""{_NAME_END} (?:[\\"']|[^\s\d"]{{0,19}}\d|[^\s"]{{20}})""",
        f"(?P<name>{_NAME_END}) {_VALUE}",
        _after_space,
    ),
]


@cache
def credential_search() -> Search:
    """Return the search for every pattern of the table."""
    hints = [COLOUR_HINT, *(pattern.hint for pattern in PATTERNS)]
    hint = compile_hint("|".join(f"(?:{each})" for each in hints).encode())

    def find(text: bytes) -> Iterator[Found]:
        read_until = [0] * len(PATTERNS)  # no pattern reads a byte twice, so the time is linear
        at = 0
        while hit := hint.search(text, at):
            start, at = hit.start(), hit.start() + 1
            for number, pattern in enumerate(PATTERNS):
                if start >= read_until[number] and (match := pattern.regex.match(text, start)):
                    read_until[number] = match.end()
                    yield from pattern.secrets(match)

    return Search(find, hint)
