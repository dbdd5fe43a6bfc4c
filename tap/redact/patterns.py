"""The table of credentials that text gives away: by their shape, or by the name that they are assigned to."""

import base64
import re
from collections.abc import Callable, Iterator
from functools import cache

from tapdiff.tap.redact.assignments import NAMED_VALUES
from tapdiff.tap.redact.attachments import TEXT_IN_BASE64
from tapdiff.tap.redact.columns import COLUMN
from tapdiff.tap.redact.strings import Found, Search
from tapdiff.tap.redact.table import Pattern, table_search
from tapdiff.tap.redact.values import (
    KEY_LENGTH,
    is_placeholder,
    looks_like_key,
    looks_like_token,
    looks_random,
    name_kind,
)

type _Match = re.Match[bytes]

_SLASH = r"\\*/"  # some encoders escape it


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
_LAST_BASE64_LINE = re.compile(rb"[A-Za-z0-9+/=]{4,39}(?=[^A-Za-z]{0,40}-----END|\Z)")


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


def _is_no_example(value: str) -> bool:
    return value not in ("pass", "pw", "pwd", "port")  # as documentation writes it


def _is_basic_credential(value: str) -> bool:
    try:
        decoded = base64.b64decode(value, validate=True).decode()
    except ValueError:
        return False
    return ":" in decoded and decoded.isprintable()


def _curl_password(match: _Match) -> Iterator[Found]:
    """Other commands take a user and a group after -u."""
    is_curl = match.string.rfind(b"curl", max(match.start() - 200, 0), match.start()) >= 0
    return _value_if(_is_no_example if is_curl else looks_like_token)(match)


_COOKIE = re.compile(rb"([\w.-]++)=?([^;\s]*)")


def _cookies(match: _Match) -> Iterator[Found]:
    for cookie in _COOKIE.finditer(match.string, *match.span("value")):
        if looks_like_key(value := _text(cookie[2])) or (name_kind(_text(cookie[1])) and looks_like_token(value)):
            yield Found(*cookie.span(2))


_IN_URL = re.compile(rb"://[^\s\"']*\Z")
_SEGMENT = re.compile(rb"(?<=/)(?![0-9a-f]{40}\b)[\w-]{20,}+(?!@|\.\w)")  # and no commit or file


def _keys_in_path(match: _Match) -> Iterator[Found]:
    """A UUID is the key after /hook/ or /webhook/. After /webhooks/, it says which one an API call is about."""
    if _IN_URL.search(match.string, max(match.start() - 200, 0), match.start()):
        is_key = looks_random if match[0].startswith(b"hook/") else looks_like_key
        segments = _SEGMENT.finditer(match.string, *match.span())
        yield from (Found(*segment.span()) for segment in segments if is_key(_text(segment[0])))


_KEYED_PATH = rf"(?:hook(?:s|b2|s\.slack\.com)?|mcp|infura\.io|alchemy\.com|quiknode\.pro){_SLASH}"
_POSTGRES_PORT = r":(?:\d?543\d|6432|6543|25060|\*):[A-Za-z_*]"
_PASSWORD_OPTIONS = {  # of each command
    "(?:mysql|mariadb)": " -p",
    "(?:login|mongo(?:sh|dump|restore)?) -": "(?<= -)p ",
    "sshpass": " -p ?",
    "redis-cli": " -a ",
    "sqlcmd": " -P ",
    "ldap(?:search|add|modify)": " -w ",
    "openssl": " -pass(?:in|out)? pass:",
    "gh secret set": " (?:-b|--body) ",
    "zip -": "(?<= -)P ",
}
_ARGUMENT = r"(?:[^,(){}\r\n]|\([^()\r\n]{0,200}\)|\{[^{}]{0,200}\}){1,200}+,\s*"
_ARGUMENTS_BEFORE_SECRET = {r"jwt\.(?:sign|verify|encode|decode)|createHmac": 1, "getConnection|mysqli|new PDO": 2}
_ALNUM = "[A-Za-z0-9]"
_URL_SAFE = r"[\w-]"

# Keys whose prefix is short or common, each written whole: one row is faster than a row for each.
_OTHER_KEYS = {
    "1Password, Mapbox": r"(?:ops_|sk\.)eyJ[\w.=-]{60,}",
    "Airtable": r"pat[A-Za-z0-9]{14}\.[0-9a-f]{64}",
    "Alibaba Cloud": r"LTAI[A-Za-z0-9]{20}",
    "Apify, Jina, LlamaCloud, PostHog, RunPod": r"(?:apify_api_|jina_|llx-|phx_|rpa_)[\w-]{36,}",
    "Artifactory, Bitbucket": r"(?:AKCp|ATBB)[A-Za-z0-9]{32,}",
    "Brevo": r"xkeysib-[\w-]{64,}",
    "Buildkite, E2B, Pulumi, SonarQube": r"(?:bkua_|e2b_|pul-|sq[apu]_)[0-9a-f]{40}",
    "Cartesia, Render": r"(?:sk_car_|rnd_)[A-Za-z0-9]{22,}",
    "CircleCI, Fly.io, Heroku, Vercel": r"(?:CCIPAT_|fm2_|HRKU-|vc[pk]_)[\w+=-]{36,}",
    "crates.io": r"cio[A-Za-z0-9]{32}",
    "Discord": r"(?:[MNO][DTjz][A-Za-z][0-5w-z]){5}[\w-]{3,7}\.[\w-]{6}\.[\w-]{27,}",
    "Dynatrace": r"dt0c01\.[A-Z0-9]{24}\.[A-Z0-9]{64}",
    "ElevenLabs": r"sk_[0-9a-f]{48}",
    "Firecrawl, Mailgun, Twilio": r"(?:fc-|key-|SK)[0-9a-f]{32}",
    "Google refresh token, Vertex AI": r"(?:1\\*/\\*/0|AQ\.Ab)[\w-]{40,}",
    "HubSpot": r"pat-(?:na|eu)\d-[0-9a-f-]{36}",
    "Meta": r"EAA[A-Za-z0-9]{90,}(?![+/=])",
    "Neon": r"npg_[A-Za-z0-9]{12}",
    "Notion": r"secret_[A-Za-z0-9]{43}",
    "NuGet": r"oy2[a-z0-9]{43}",
    "Resend": r"re_[A-Za-z0-9]{8}_[A-Za-z0-9]{24}",
    "Together, Voyage, Weights & Biases, Dropbox": r"(?:tgp_v1_|pa-|wandb_v1_|sl\.)[\w-]{43,}",
}
# Keys that are marked in their middle or at their end. The mark is the hint, and the whole word goes.
_MARKED_INSIDE = r"JQQJ9[9D]|\.atlasv1\.|[78]Q~|-us\d\d?\b"
_KEYS_MARKED_INSIDE = re.compile(
    rb"(?<![\w~.-])(?:[A-Za-z0-9]{52}JQQJ9[A-Za-z0-9]{19,}"  # Azure
    rb"|[A-Za-z0-9]{14}\.atlasv1\.[\w=-]{60,}"  # Terraform
    rb"|[\w~.-]{3}[78]Q~[\w~.-]{31,34}"  # Microsoft Entra
    rb"|[0-9a-f]{32}-us\d\d?)"  # Mailchimp
)


def _password_before(name: str, hint: str, before: str) -> Pattern:
    """Return the pattern for a password that only the text after it gives away."""

    def secrets(match: _Match) -> Iterator[Found]:
        found = re.compile(rf"{before}\Z".encode()).search(match.string, max(match.start() - 100, 0), match.start())
        return _value_if(_is_no_example)(found) if found else iter(())

    return Pattern(name, hint, hint, secrets)


def _key_around(match: _Match) -> Iterator[Found]:
    near = _KEYS_MARKED_INSIDE.finditer(match.string, max(match.start() - 52, 0), match.end() + 100)
    return (Found(*key.span()) for key in near if key.start() <= match.start() < key.end())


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
    _shape("Slack", "xox[abceprs]-|xapp-", rf"\d{_URL_SAFE}{{20,}}", _is_varied),
    _shape("SendGrid", r"SG\.", r"[\w-]{22}\.[\w-]{43}"),
    _shape("New Relic", "NRAK-", r"[A-Z0-9]{27}"),
    _shape("Linear, Notion, Figma, Postman", "lin_api_|ntn_|figd_|PMAK-", rf"{_URL_SAFE}{{40,}}"),
    _shape("Grafana, Sentry", "gl(?:c|sa)_|sntry[su]_", r"[\w+/=]{32,}"),
    Pattern("Telegram", r"\d\d:AA", r"(?<=\d{6})\d\d:(?P<value>AA[\w-]{33})(?![\w-])", _value_if(looks_random)),
    Pattern(
        "other services",
        # Only the start is the hint: RE2 needs much memory to count far.
        "|".join(re.sub(r"\{(?:[3-9]\d|2[1-9]),?\}.*", "{20}", key) for key in _OTHER_KEYS.values()),
        rf"{_KEY_START}(?P<value>{'|'.join(_OTHER_KEYS.values())})(?![\w-])",
        _value_if(looks_random, has_echoes=False),
    ),
    Pattern("marked inside", _MARKED_INSIDE, _MARKED_INSIDE, _key_around),
    # Formats
    Pattern(
        "JSON Web Key",
        r"""\b(?:[dpq]|d[pq]|qi)\\*(?:"|u0022): ?\\*(?:"|u0022)[\w-]{8}|u0022(?:[dpq]|d[pq]|qi)\\""",
        r'(?<![^"])(?:[dpq]|d[pq]|qi)": ?"(?P<value>[\w-]{43,})',
        _value_if(looks_like_key, has_echoes=False),
    ),
    Pattern(
        "JSON Web Token",
        "eyJ",
        rf"{_KEY_START}(?P<value>eyJ[\w=-]{{5,}}+\.(?:eyJ[\w=-]*+|(?:[\w-]*+\.){{2}}[\w-]++)\.[\w=-]{{8,}})",
        _value_if(_is_varied, has_echoes=False),
    ),
    Pattern(
        "password hash",  # as in /etc/shadow and .htpasswd, from which a weak password can be recovered
        r"\$(?:[156y]|2[aby]|apr1|argon2i?d?)\$",
        r"(?P<value>\$\w+\$[\w./$=,+]{21,}[\w./])",
        _value_if(looks_random, has_echoes=False),
    ),
    _shape("age", "AGE-SECRET-KEY-1", "[0-9A-Z]{58}", _is_varied),
    Pattern(
        "private key",
        "PRIVATE KEY(?: BLOCK)?-----|Private-Lines:",
        r"Private-Lines:(?:(?!Private-MAC)[\w\s+/=])*+"
        r"|PRIVATE KEY(?: BLOCK)?-----(?:[^-]++|-(?!----))*+(?:-----END [A-Z ]+-----)?",
        _key_block,
    ),
    # Context
    Pattern(
        "password in a URL",
        rf":{_SLASH}{_SLASH}[\w.%+@-]{{0,64}}:[^/\s\"]{{0,32}}[@\w]",
        r"""://[\w.%+@-]*:(?!\d+[/?#,])(?P<value>[^\s/"'`<>]{1,256}|[\w+/=]{1,256})@(?=[\w\[])""",
        _value_if(_is_no_example),
    ),
    Pattern(
        "key as a URL's user",
        rf":{_SLASH}{_SLASH}[\w-]{{20}}",
        r"://(?P<value>[\w-]++)(?::(?:x-oauth-basic)?)?@",
        _value_if(looks_like_key),
    ),
    Pattern("key in a URL's path", _KEYED_PATH, rf"(?<!-){_KEYED_PATH}[\w@./-]++", _keys_in_path),
    Pattern("Zapier hook", r"hooks\.zapier", r"hooks\.zapier\.com/hooks/\w+/\d+/(?P<value>\w+)", _value_if(_is_varied)),
    Pattern(
        "signature or code in a URL's query",
        r"(?:[sS]ig|[sS]ignature|appid|code)(?:=|\\+u003[dD])[\w%+/\\~-]{8}",
        r"(?:(?<=[?&;])|(?<=X-Amz-)|(?<=X-Goog-))(?i:sig|signature|appid|code)=(?P<value>[\w%+/=~-]{20,})",
        _value_if(looks_random),
    ),
    Pattern(
        "bearer token",
        r"(?i:bearer) [\w.~-]{0,11}[\w+/\\]{9}",
        r"(?i:bearer) (?P<value>[\w.~+/|-]*[\w+/]=*)",
        _value_if(looks_like_token),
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
        _curl_password,
    ),
    Pattern(
        "password in a command",
        "|".join(_PASSWORD_OPTIONS),
        "(?:{})".format(
            "|".join(rf'{command}[^\r\n"|;]{{0,200}}?{option}' for command, option in _PASSWORD_OPTIONS.items())
        )
        + r"""["']?(?P<value>(?![\d:]+\s|assword|-)[^\s"'`]{4,})""",
        _value_if(_is_no_example),
    ),
    _password_before(
        "password piped to a command",
        r"sudo -S|--password-stdin|chpasswd",
        r"""echo (?:-n )?["']?(?:\w+:)?(?P<value>[^\s"'`]{4,})["']? ?\|[^\r\n|]*""",
    ),
    Pattern(
        ".pgpass",
        _POSTGRES_PORT,
        rf"""{_POSTGRES_PORT}[\w-]*:[\w*.@-]+:(?P<value>[^\s:"'`]{{4,}})(?=[\r\n"'`]|\Z)""",
        _value_if(_is_no_example),
    ),
    Pattern(
        "Terraform's random password",
        "random_password",
        r'random_password",[^\]]{0,2000}?"result": ?"(?P<value>[^\s"]{8,})"',
        _value_if(_is_varied),
    ),
    Pattern(
        "user and password in code",
        r"""(?:auth=|auth\\+u003[dD]|Auth|Credential|login)\([\\"']|(?i:identified by)|:thin:""",
        r"""(?:(?:auth=|Auth|Credential|login)\(["'][^\s"']{1,80}["'], ?["']|(?i:identified by) ["']|:thin:\w+/)"""
        r"""(?P<value>[^\s"']{4,}?)(?:["']|@(?=[\w./-]+:))""",
        _value_if(_is_no_example),
    ),
    Pattern(
        "secret as an argument",
        "|".join(_ARGUMENTS_BEFORE_SECRET),
        "(?:{})".format("|".join(rf"(?:{f})\w*\((?:{_ARGUMENT}){{{n}}}" for f, n in _ARGUMENTS_BEFORE_SECRET.items()))
        + r"""["'](?P<value>[^\s"']{4,})["']""",
        _value_if(_is_no_example),
    ),
    Pattern(
        "Vault's unseal key",
        r"(?:Unseal|Recovery) Key \d",
        r"\w+ Key \d+: (?P<value>[\w+/=]+)",
        _value_if(looks_like_key),
    ),
    _password_before("password in Go's MySQL address", r"@tcp\(", r"""\w:(?P<value>[^\s:"'%]+)"""),
    Pattern("cookie header", r"""[Cc]ookie[\\"']*:""", r"""[Cc]ookie["']?: ?["']?(?P<value>[^\r\n"']+)""", _cookies),
    *NAMED_VALUES,
    COLUMN,
    TEXT_IN_BASE64,
]


@cache
def credential_search() -> Search:
    """Return the search for every pattern of the table."""
    return table_search(PATTERNS)
