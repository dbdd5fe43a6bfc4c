"""The table of credentials, and ordinary text that resembles them. Every key here is made when the test runs."""

import base64
import json
import random
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.redact import redact
from tapdiff.tap.redact.marks import digest_mark
from tapdiff.tap.redact.patterns import PATTERNS
from tapdiff.tap.redact.values import checksum
from tests.support import traffic

RANDOM = random.Random(1)
HEX = "0123456789abcdef"
UPPER = string.ascii_uppercase + "234567"


def made(size, letters=string.ascii_letters + string.digits):
    return "".join(RANDOM.choices(letters, k=size))


def fence(edge):
    return f"-----{edge} RSA PRIVATE " + "KEY-----"


def alone(*keys):
    return [("%", key) for key in keys]


# For each row of the table: texts in which % stands for the secret, each with its secret.
SAMPLES = {
    "OpenAI": alone("sk-" + made(48), "sk-" + made(32, HEX), f"sk-ant-api03-{made(20)}_{made(25)}-{made(9)}"),
    "Google API": alone("AIza" + made(35)),
    "Google OAuth": alone("ya29." + made(90), "GOCSPX-" + made(28)),
    "Groq, xAI, Perplexity, Cerebras": alone(*(prefix + made(48) for prefix in ("gsk_", "xai-", "pplx-", "csk-"))),
    "Hugging Face": alone("hf_" + made(34, string.ascii_letters)),
    "Replicate, Fireworks": alone("r8_" + made(37), "fw_" + made(24)),
    "NVIDIA, Pinecone, Tavily, LangSmith": alone("nvapi-" + made(64), "tvly-" + made(32), "lsv2_pt_" + made(42, HEX)),
    "Amazon Bedrock": alone("bedrock-api-key-" + made(200) + "+/a="),
    "AWS access key id": alone("AKIA" + made(16, UPPER), "ASIA" + made(16, UPPER)),
    "DigitalOcean": alone("dop_v1_" + made(64, HEX)),
    "Databricks": alone("dapi" + made(32, HEX)),
    "Supabase, Netlify, PlanetScale": alone("sbp_" + made(40, HEX), "nfp_" + made(36), "pscale_pw_" + made(43)),
    "Vault, Doppler": alone("hvs." + made(90), "dp.st.dev." + made(43)),
    "Tailscale": alone(f"tskey-auth-{made(12)}-{made(32)}"),
    "GitHub": alone("ghp_" + made(36), "ghs_" + made(36)),
    "GitHub fine-grained": alone(f"github_pat_{made(22)}_{made(59)}"),
    "GitLab": alone("glpat-" + made(20)),
    "npm": alone("npm_" + made(36)),
    "PyPI": alone("pypi-AgE" + made(150)),
    "Docker, RubyGems": alone("dckr_pat_" + made(27), "rubygems_" + made(48, HEX)),
    "Atlassian": alone("ATATT3" + made(180)),
    "Stripe": alone("sk_live_" + made(99), "rk_test_" + made(24), "whsec_" + made(32)),
    "Shopify, Square": alone("shpat_" + made(32, HEX), "sq0atp-" + made(22)),
    "Slack": alone(f"xoxb-{made(12, string.digits)}-{made(24)}"),
    "SendGrid": alone(f"SG.{made(22)}.{made(43)}"),
    "New Relic": alone("NRAK-" + made(27, UPPER)),
    "Linear, Notion, Figma, Postman": alone("lin_api_" + made(40), "ntn_" + made(46), "figd_" + made(40)),
    "Grafana, Sentry": alone("glsa_" + made(41), "sntryu_" + made(64, HEX)),
    "Telegram": [(f"/bot{made(10, string.digits)}:%/getMe", "AA" + made(33))],
    "other services": alone(
        "key-" + made(32, HEX),
        f"re_{made(8)}_{made(24)}",
        f"pat{made(14)}.{made(64, HEX)}",
        "1//0" + made(98),
        "jina_" + made(60),
        "npg_a1b2C3d4e5F6",
        "cio" + made(32),
        "oy2" + made(43).lower(),
        "EAA" + made(180),
        f"{base64.b64encode(b'1187654321098765432').decode().rstrip('=')}.{made(6)}.{made(38)}",
    ),
    "marked inside": alone(f"{made(52)}JQQJ99{made(26)}", "abc8Q~" + made(34), made(32, HEX) + "-us12"),
    "JSON Web Key": [('{"kty":"EC","d":"%"}', made(43))],
    "JSON Web Token": alone(f"eyJ{made(17)}.eyJ{made(40)}.{made(43)}"),
    "password hash": [
        ("root:%:19000:0:99999:7:::", f"$6${made(16)}${made(40)}/{made(45)}"),
        ("admin:%\n", f"$2y$10${made(53)}"),
        ("'%',", f"$argon2id$v=19$m=65536,t=3,p=4${made(22)}${made(43)}"),
    ],
    "age": alone("AGE-SECRET-KEY-1" + made(58, UPPER)),
    "private key": [
        (f"{fence('BEGIN')}\n%\n{fence('END')}", f"{made(64)}\n{made(62)}+/"),
        ("Private-Lines: 1\n%\nPrivate-MAC: a", made(48)),
        (f"     1\t{fence('BEGIN')}\n     2\t%\n", made(64)),
    ],
    "password in a URL": [
        ("postgres://app:%@db:5432/a", "p@ss!w0rd"),
        ("redis://:%@cache", "letmein"),
        ("amqp://a:%@h/x", "ab/cd9+Zq="),
    ],
    "key as a URL's user": [("git clone https://%@git.example/a.git", made(40, HEX))],
    "key in a URL's path": [
        ("https://hooks.slack.com/services/T01/B02/%", made(24)),
        ("Post to https://discord.com/api/webhooks/1187654321098765432123/%.", f"{made(30)}-{made(37)}"),
        ("https://a.webhook.office.com/webhookb2/a@b/IncomingWebhook/%/c", made(32, HEX)),
        ("https://chat.example/hooks/% answered 404", made(26).lower()),
        ("https://n8n.example/webhook/%", "3f2b8c1e-7a4d-4e0b-9c55-1d2e3f4a5b6c"),
        ("https://tools.example/api/mcp/s/%/sse", made(48)),
        ("https://mainnet.infura.io/v3/%", made(32, HEX)),
    ],
    "Zapier hook": [("https://hooks.zapier.com/hooks/catch/123456/%/", "3k9xw2b")],
    "signature or code in a URL's query": [
        ("https://h/a?sv=1&sig=%&se=2", made(40) + "%3D"),
        ("/a?X-Amz-Signature=%", made(64, HEX)),
        ("GET /callback?code=%&state=1", "4/0A" + made(40)),
    ],
    "bearer token": [("Send it with Bearer %.", made(32)), ("headers=[('a', 'bearer %')]", made(12, HEX))],
    "basic authentication": [("header('Basic %')", base64.b64encode(b"me:letmein").decode())],
    "curl's user and password": [("curl -u admin:% https://h", "Winter2026"), ("curl -u me:% h", "letmein")],
    "password in a command": [
        ("openssl pkcs12 -in a.p12 -passin pass:%", "hunter2"),
        ("gh secret set DEPLOY --body '%'", made(32)),
        ("docker login -u me -p % h", "hunter2"),
        ("mongosh -u admin -p % --host db", "hunter2"),
        ("sqlcmd -S db -U sa -P '%'", "hunter2"),
        ("ldapsearch -x -w %", "hunter2"),
        ("redis-cli -a % ping", "hunter2"),
        ("mysql -u root -p% shop", "letmein"),
        ("sshpass -p '%' ssh h", "hunter2"),
        ("unzip -q -P % a.zip", "hunter2"),
    ],
    "password piped to a command": [
        ("echo 'root:%' | chpasswd", "hunter2"),
        ("echo '%' | sudo -S true", "hunter2"),
        ("echo % | docker login -u me --password-stdin", "letmein"),
    ],
    ".pgpass": [("db.internal:5432:shop:app:%\n", "letmein"), ("*:*:*:postgres:%", "hunter2")],
    "Terraform's random password": [('{"type": "random_password",\n"instances": [{"result": "%"}]}', made(16) + "!]")],
    "user and password in code": [
        ("get(url, auth=('me', '%'))", "hunter2"),
        ('new NetworkCredential("me", "%")', "hunter2"),
        ("CREATE USER a IDENTIFIED BY '%';", "letmein"),
        ("jdbc:oracle:thin:scott/%@h:1521/x", "hunter2"),
    ],
    "secret as an argument": [
        ("jwt.sign({ id: user.id, role }, '%', { expiresIn: '1h' })", made(24)),
        ('jwt.encode(claims(a, b), "%", algorithm="HS256")', "hunter2"),
        ('DriverManager.getConnection(url, "app", "%")', "letmein"),
        ("mysqli_connect('db', 'app', '%', 'shop')", "letmein"),
    ],
    "Vault's unseal key": [("Unseal Key 1: %\n", made(44))],
    "password in Go's MySQL address": [("app:%@tcp(db:3306)/x", "hunter2")],
    "cookie header": [("curl -H 'Cookie: theme=dark; sid=%'", made(26))],
    "assignment": [
        ("AWS_SECRET_ACCESS_KEY=%", f"/{made(20)}+{made(18)}"),
        ("POSTGRES_PASSWORD=%\nPORT=5432", "postgres"),
        ("    POSTGRES_PASSWORD: %\n", "letmein"),
        ("export DB_PASS='%'", "open sesame"),
        ("url=${DB_PASSWORD:-%}", "hunter2"),
        ("PGPASSWORD=% psql", "Tr0ub4dor&3"),
        ("spring.datasource.password=%\n", "letmein"),
        ("  password: %\n", "hunter2"),
        ('{"password": "%", "n": 1}', "correct-horse-battery"),
        ('{"newPassword":"%"}', 'a"b9!x&<>'),
        ('{"access_token": "%"}', "3f2b8c1e-7a4d-4e0b-9c55-1d2e3f4a5b6c"),
        ('{"token": "%"}', made(24)),
        ('{"auths": {"h": {"auth": "%"}}}', made(30) + "=="),
        ('{"name": "DB_PASSWORD", "value": "%"}', "hunter2"),
        ("- name: API_TOKEN\n  value: %\n", made(20)),
        ("SECRET_KEY = '%'", "django-insecure-8$#k(2m!x@0)f=q"),
        ("SECRET_KEY_BASE=%", made(64, HEX)),
        ('azure_key = "%"', made(32, HEX)),
        ("API_KEY=%", "open-the-pod-bay-doors"),
        ("DB_PASSWORD=%", "pässwört"),
        ("DB_PASSWORD=%", "ABC_2026"),
        ('{"password": "%"}', "correct horse battery staple"),
        ('{"password": "%"}', "swordfish"),
        ('{"password": "%"}', "hunter"),
        ("login(user='a', password='%')", "Dragon"),
        ("db:\n  password: %\n  port: 1", "letmein"),
        ("The password is '%'.", "mellon"),
        ("password: %。请保密", "hunter2"),
        ("curl https://h/now?key=%&q=Oslo", made(31, HEX)),
        ("[![a](https://h/a.svg?token=%)](https://h/b)", made(20, HEX)),
        ("MAILGUN_KEY=%", made(32, HEX)),
        ("OPENAI_API_KEY_2=%", made(32, HEX)),
        ('os.environ["SERVICE_TOKEN"] = "%"', made(20)),
        ('api_key: str = "%"', made(32, HEX)),
        ("define('DB_PASSWORD', '%');", "hunter2"),
        ("'client_secret' => '%',", f"a8Q~{made(30)}.b"),
        ('apiKey := "%"', made(20)),
        ("connect(user='a', password='%')", "s3cret"),
        ("Server=db;User Id=sa;Password=%;Encrypt=true", "letmein"),
        ("AccountName=a;AccountKey=%;EndpointSuffix=b", made(86) + "=="),
        ("//registry.example/:_authToken=%", made(36, HEX)),
        ("<password>%</password>", "hunter2"),
        ("https://h/cb?access_token=%&state=1", made(30)),
        ("curl -H 'X-Api-Key: %' h", made(32)),
        ("Authorization: Token %", made(40, HEX)),
        ("mysql --password=% shop", "letmein"),
        ("My password is %.", "Summer2026!"),
        ("The API key is `%`", made(32, HEX)),
        ("**Password:** %", "hunter2"),
        ("[db]\nuser = app\npassword = %\n", "letmein"),
        ("pass: %\n", "hunter2"),
        ("ansible_become_pass: %", "hunter2"),
        ("The wifi password is %.", "sunshine"),
        ("DB_PW=%", "hunter2"),
        ("password: |\n  %\n", "hunter2"),
        ("password:\n  %\nport: 1", "hunter2"),
        ("password: !!str %", "hunter2"),
        ("password: % # prod\n", "letmein"),
        ("  password: %\n", "aHVudGVy"),
        ('password = """%"""', "hunter2"),
        ('{"apiKey":\n  "%"}', made(32)),
        ('{"secret": "%"}', "hunter2"),
        ('{"password": {"value": "%"}}', "hunter2"),
        ('{"Type": "SecureString", "Value": "%"}', "hunter2"),
        ('<add key="ApiKey" value="%" />', made(32)),
        ("<key>API_KEY</key>\n<string>%</string>", made(32)),
        ("<password><![CDATA[%]]></password>", "hunter2"),
        ("host=h password=% dbname=x", "letmein"),
        ('ds.setPassword("%");', "letmein"),
        ("process.env.API_KEY || '%'", made(32)),
        ('api_key=SecretStr("%")', made(32)),
        ("| password | % |", "hunter2"),
        ("my password is %", "swordfish"),
        ("The password for admin is %", "hunter2"),
        ("密码是%", "hunter2"),
        ("contraseña: %", "hunter2"),
        ('"db_password": {\n  "value": "%"\n}', "hunter2"),
        ('variable "db_password" {\n  type = string\n  default = "%"\n}', "hunter2"),
        ('{"secret_string": "%"}', "hunter2"),
        ("AUTH_SALT='%'", made(40)),
        ("The passphrase is '%'.", "correct horse battery staple"),
        ("The secret password is %.", "hunter2"),
        ("client-key-data: %", made(200)),
        ("\x1b[01;31mAPI_KEY\x1b[m\x1b[K=%\x1b[0m", made(32)),
    ],
    "word after a name": [
        ("deploy --token % --force", made(24)),
        ("login --password % h", "hunter2"),
        ("ENV API_KEY %", made(32, HEX)),
        ("machine h login me password %", made(16)),
        ("Log in with password %.", "hunter2"),
        ("psql --password % db", "letmein"),
        ("CREATE USER a WITH PASSWORD '%';", "letmein"),
        ("API_KEY    %", made(32)),
    ],
    "variable with a suffix": [("API_KEY_OPENAI=%", made(32)), ("PASSWORD_DB=%", "hunter2")],
    "list": [('{"api_keys": ["a", "%"]}', made(32)), ("API_KEYS=a,%", made(32)), ("passwords = ['%']", "hunter2")],
    "column": [
        ("User name,Secret access key\r\nbob,%\r\n", f"{made(20)}/{made(19)}"),
        ("name,password,team\nann,,red7\nbob,%,team42", "hunter2"),
        ("| User | API key |\n| --- | --- |\n| bob | `%` |\n", made(32)),
        (" id | password\n----+---------\n  1 | %\n(1 row)", "hunter2"),
        ("+----+----------+\n| id | password |\n+----+----------+\n|  1 | %  |\n", "hunter2"),
    ],
}

ORDINARY = """\
git checkout sk-JIRA1234FixLoginRedirect
sk-learn-for-people-who-are-in-a-real-hurry and task-9fceb02d0ae598e95dc970b74767f193
Is commit 9fceb02d0ae598e95dc970b74767f19372d61af8 in the release?
Why does password = input() hang, and what is max_tokens=4096?
password = request.form["password"]
connect(password=password, token=self.token2, api_key=settings.S3_API_KEY)
    password=db_password
password: string;
def sign(self, private_key: ed25519.Ed25519PrivateKey)
    DB_PASSWORD: SecretStr
    DB_PASSWORD: Optional[str]
    PASSWORD: process.env.DB_PASSWORD
DB_PASSWORD=os.getenv("DB_PASSWORD"); PASSWORD=input()
    password=getpass(prompt)
private_key: PKCS7PrivateKeyTypes = None
private_key = Ed25519PrivateKey.from_private_bytes(d)
password: Optional[str] = None
if password == "hunter2":
form.password = password1
const apiKey = process.env.OPENAI_API_KEY
token = base64.b64decode(raw2)
OPENAI_API_KEY=your-api-key-here
OPENAI_API_KEY=sk-proj-XXXXXXXXXXXXXXXXXXXXXXXX
DB_PASSWORD=${DB_PASSWORD}
DB_PASSWORD=<your password>
token: ${{ secrets.GITHUB_TOKEN }}
PASSWORD_MIN_LENGTH=12 TOKEN_URL=https://h/oauth2/token MAX_TOKENS=100000
PWD=/tmp/pytest-of-me/tmpa8f3k2j9x1 GOOGLE_APPLICATION_CREDENTIALS=/home/me/app-4f8a9b2c1d3e.json
REQUIRED = ["DB_PASSWORD", "S3_BUCKET"]
{"password": "Passwort", "confirmPassword": "Repeat the password", "api_key": null, "secret": true}
{"password": {"type": "string"}, "required": ["password", "user2"]}
{"forgot_password": "Forgot?", "show_password": "Show", "max_tokens": 12345678}
--- PASS: TestLogin2FA (0.01s)
Boarding pass: BA2490X
If the password is 'null' or the password is 'expired', fail.
The password is mandatory. The password is hashed. Your password is safe with us. The password for admin is unknown.
Use --password to give it, or the --password option. password VARCHAR(255) NOT NULL
password = hashed
API_KEY_ID=9fceb02d0ae598e95dc970b7aa PASSWORD_HASHER=argon2id PASSWORD_TTL=360000 TOKEN_TYPE=Bearer
{"secret": "my-app-secret-v2", "keys": ["9fceb02d0ae598e95dc970b7"], "tokens": ["Hello2", "world"]}
| password | string | The user's password |
<input type="password" name="password" id="pw1" value="">
getpass("Password") or get_secret("prod-db-2024") or user.setPassword(encoder.encode(raw2))
re_1Nispe2eZvKYlo2Cd31jOCgZ, fc_9fceb02d0ae598e95dc970b74767f193, secret_santa_list_2024 and eu-us1
docker run -u app:wheel1 image; ssh -p 2222 h; https://h:8080/users/@bob2
{"key": "9fceb02d0ae598e95dc970b7", "idempotency_key": "9fceb02d0ae598e95dc970b7"}
{"next_page_token": "9fceb02d0ae598e95dc970b7", "public_key": "9fceb02d0ae598e95dc970b7"}
{"token": "0x6b175474e89094c44da98b954eedeac495271d0f", "eos_token": "<|im_end|>"}
{"signature": "EqQBCkYIBxgCKkB9fceb02d0ae598e95dc970b7", "sort_key": "ORDER#2026-01-01"}
The password is incorrect. The password is base64-encoded. The password is 8-20 characters.
Password: required
{"password": "string", "old_password": "invalid", "newPassword": "required|confirmed", "db_password": "Senha"}
    password: string
    password: bytes
    password: Password
{"password": "must be at least 8 characters", "old_password": "too short", "new_password": "密码"}
mysql -u root -p shop; docker run --name mysql -p 3306:3306 mysql; docker run --name mysql -p3306:3306 mysql
The cursor is eyJvZmZzZXQiOjEwMCwiaWQiOjQyfQ
{"s3_key": "uploads/9fceb02d0ae598e95dc970b7.png", "issue_key": "PAYMENTS-1234", "authorization": "pending-approval"}
The secret is patience, and the key is C#m7.
Send a Bearer token, or use Bearer authentication. Basic arithmetic.
postgres://user:password@localhost:5432/db and postgres://u:${PASS}@h and http://h:8080/a@b
ssh://git@git.example:22/a.git and docker run -u 1000:1000 image
hf_hub_download, npm_config_registry, ASIAPACIFICHEADQUARTERS, xai-explainable-models-for-everyone-2026
The secret password is swordfish. The magic password is abracadabra! The passphrase is "open sesame".
user_pass = '%s:%s' % (user, password); WRAPPED = {"client_secret": "value"}
https://h/v1/webhooks/3f2b8c1e-7a4d-4e0b-9c55-1d2e3f4a5b6c/deliveries https://h/docs/webhooks/getting-started-with-them
https://h/src/hooks/useAuthenticatedUser2FA https://h/hooks/9fceb02d0ae598e95dc970b7.js
.git/hooks/9fceb02d0ae598e95dc970b7
https://shop.example/?code=SUMMER2026 and exit_code=9fceb02d0ae598e95dc970b7
echo "$TOKEN" | docker login --password-stdin; cat key | sudo -S true; src/a.py:5432:5:error:unexpected
variable "db_password" { type = string }
A strong password is essential. Your password is confidential. Make sure the password is robust and long.
https://h/a/mcp/blob/9fceb02d0ae598e95dc970b74767f19372d61af8/x https://h/react-hooks/9fceb02d0ae598e95dc970b7
mongosh -u admin -p --host db; docker login -u me --password-stdin
tokenizer = AutoTokenizer.from_pretrained("gpt2")
monkey=9fceb02d0ae598e95dc970b7 bypass=9fceb02d0ae598e95dc970b7 first_pass = "draft2"
jwt.sign(payload, process.env.SECRET, 'HS256'); getConnection(url, user, password); echo $1$2 costs $5$6
"""


def stored_request(body):
    return redact(Exchange(id="a", order=0, method="POST", url="", request_body=body)).request_body


def as_other_encoders_write(text):
    """.NET, Gson and PHP escape punctuation that Python leaves as it is."""
    letters = (f"\\u{ord(c):04X}" if c in "\"'+&<>=`" else json.dumps(c)[1:-1].replace("/", "\\/") for c in text)
    return f'"{"".join(letters)}"'


def streamed(text, size):
    deltas = [{"content": text[at : at + size]} for at in range(0, len(text), size)]
    body = b"".join(traffic.frame({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas)
    clean = redact(Exchange(id="a", order=0, method="POST", url="", response_body=body)).response_body
    return "".join(json.loads(frame[5:])["choices"][0]["delta"]["content"] for frame in clean.split(b"\n\n")[:-1])


def in_every_form(text):
    """Return the texts that are stored for one: they should all be the same."""
    stored = {json.loads(stored_request(f"[{as_other_encoders_write(text)}]".encode()))[0]}
    body = text
    for depth in (1, 2, 3):
        body = json.dumps({"input": body})
        clean = stored_request(body.encode())
        assert stored_request(clean) == clean
        for _ in range(depth):
            clean = json.loads(clean)["input"]
        stored.add(clean)
    return stored | {streamed(text, 1), streamed(text, 7)}


def test_each_row_has_samples():
    assert [pattern.name for pattern in PATTERNS] == [*SAMPLES, "text in base64"]


@pytest.mark.parametrize(
    ("name", "template", "secret"),
    [pytest.param(name, *sample, id=f"{name} {n}") for name in SAMPLES for n, sample in enumerate(SAMPLES[name])],
)
def test_a_credential_gets_the_same_mark_in_every_form(name, template, secret):
    text = "Voilà:\n" + template.replace("%", secret)
    assert in_every_form(text) == {"Voilà:\n" + template.replace("%", digest_mark(secret))}
    row = next(pattern for pattern in PATTERNS if pattern.name == name)
    assert row.regex.search(text.replace("\x1b[m\x1b[K", "").encode())


@pytest.mark.parametrize("text", ORDINARY.splitlines())
def test_ordinary_text_stays(text):
    assert in_every_form(text) == {text}


@pytest.mark.parametrize(
    "table",
    [
        "| Field | Type |\n| --- | --- |\n| password | text |\n| address1 | text |",
        "field,type\npassword,text\naddress1,text",
        f"id,key,next token\n1,{made(32)},{made(32)}",
        "user,password\nann,required\nbob,at least 8",
        "connect(user,password,\n  host1,timeout2,\n)",
    ],
)
def test_a_table_without_a_column_of_credentials_stays(table):
    assert in_every_form(table) == {table}


@pytest.mark.parametrize("template", ["-%", "${KEY:-%}", "q=a%20%", "\x1b[31m%\x1b[0m", "(%)", "密钥%。"])
def test_a_key_is_found_after_what_is_no_word(template):
    key = "sk-" + made(48)
    before, _, after = template.rpartition("%")
    assert in_every_form(before + key + after) == {before + digest_mark(key) + after}


@pytest.mark.parametrize(
    "template",
    [
        "Your key is API_TOKEN=% now.",
        'key: "DB_PASSWORD=%"',
        'auth="user=bob password=%"',
        'credentials: "export GH_TOKEN=%"',
        "key=https://host.example/a?token=%",
    ],
)
def test_an_assignment_is_found_inside_the_value_of_another(template):
    secret = made(32)
    assert in_every_form(template.replace("%", secret)) == {template.replace("%", digest_mark(secret))}


DELTA_EVENTS = [
    '{"choices": [{"index": 0, "delta": {"tool_calls": [{"index": 1, "function": {"arguments": %s}}]}}]}',
    '{"choices": [{"index": 0, "delta": {"tool_calls": [{"index": 0, "custom": {"input": %s}}]}}]}',
    '{"choices": [{"index": 0, "delta": {"reasoning_details": [{"summary": %s}]}}]}',
    '{"type": "response.function_call_arguments.delta", "output_index": 1, "delta": %s}',
    '{"type": "response.reasoning_summary_text.delta", "output_index": 0, "summary_index": 0, "delta": %s}',
    '{"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": %s}}',
    '{"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": %s}}',
    '{"candidates": [{"content": {"parts": [{"text": %s}], "role": "model"}}]}',
    '{"candidates": [{"content": {"parts": [{"functionCall": {"partialArgs": [{"stringValue": %s}]}}]}}]}',
]


@pytest.mark.parametrize("event", DELTA_EVENTS)
@pytest.mark.parametrize("ending", ["\n\n", "\r\n\r\n"])
def test_a_secret_that_spans_deltas_is_found_on_each_protocol(event, ending):
    def stream(*deltas):
        return "".join(f"data: {event % json.dumps(delta)}{ending}" for delta in deltas).encode()

    sent = Exchange(id="a", order=0, method="POST", url="", response_body=stream("pass", "word: hu", "nte", "r2\n"))
    assert redact(sent).response_body == stream("pass", f"word: {digest_mark('hunter2')}", "", "\n")


def test_a_colour_code_inside_a_key_hides_nothing():
    rest = made(48)
    assert in_every_form(f"\x1b[31msk\x1b[m-{rest}") == {"\x1b[31m" + digest_mark(f"sk-{rest}")}


def test_the_short_last_line_of_a_private_key_goes_too():
    first, last = made(64), made(10) + "=="
    text = f"{fence('BEGIN')}\n%s\n%s\n{fence('END')}"
    assert in_every_form(text % (first, last)) == {text % (digest_mark(first), digest_mark(last))}


def test_a_password_that_is_a_number_stays_a_number():
    assert in_every_form('{"password": 12345678}') == {f'{{"password": {checksum("12345678")}}}'}


@pytest.mark.parametrize("copy", [{"password": "amber"}, "Password: amber", "The password is 'amber'."])
@pytest.mark.parametrize(
    ("prompt", "is_cut"),
    [("Try the passwords: amber, cobalt", False), ("The passphrase is 'amber'.", False), ("Paint it amber.", True)],
)
def test_a_word_stays_under_its_name_only_if_the_prompt_already_lists_it_as_a_password(prompt, copy, is_cut):
    body = json.dumps({"input": [prompt, copy]}).encode()
    assert (stored_request(body) != body) is is_cut


def test_a_setting_loses_its_password_even_if_the_prompt_lists_the_word():
    assert b"=amber" not in stored_request(b'["Weak passwords: amber, cobalt", "DB_PASSWORD=amber"]')


@pytest.mark.parametrize(
    "arguments",
    [
        {"password": "hunter2", "token": made(30), "note": "a"},
        {"password": 123456},
        {"api_keys": ["a", made(30)]},
        {"password": {"value": "hunter2"}},
    ],
)
def test_arguments_get_the_same_marks_as_an_object_and_as_a_string(arguments):
    body = json.loads(stored_request(json.dumps({"input": arguments, "arguments": json.dumps(arguments)}).encode()))
    assert body["input"] == json.loads(body["arguments"]) != arguments


@pytest.mark.parametrize("opening", ["# The settings of the staging server\n", "\ufeff配置\n"])
@pytest.mark.parametrize(
    "part",
    [
        {"type": "input_file", "file_data": "data:text/plain;base64,%"},
        {"type": "file", "file": {"file_data": "%"}},
        {"type": "document", "source": {"type": "base64", "data": "%"}},
        {"inlineData": {"mimeType": "text/plain", "data": "%"}},
    ],
)
def test_a_text_attachment_is_opened(part, opening):
    key = "ghp_" + made(36)

    def request(*secrets):
        file = "{}DB_PASSWORD={}\n{}\n".format(opening, *secrets)
        body = json.dumps({"input": [part, f"Is {secrets[0]} safe?"]})
        return body.replace("%", base64.b64encode(file.encode()).decode()).encode()

    assert stored_request(request("Winter2026", key)) == request(digest_mark("Winter2026"), digest_mark(key))


def test_a_file_that_a_tool_returns_as_lines_of_base64_is_opened():
    def text(secret, encode):
        return json.dumps({"content": encode(f"{'# Settings ' * 9}\nAPI_KEY={secret}\n".encode()).decode().strip()})

    key = made(32)
    assert in_every_form(text(key, base64.encodebytes)) == {text(digest_mark(key), base64.b64encode)}


def test_base64_stays():
    raw = RANDOM.randbytes(1 << 20)
    body = json.dumps([base64.b64encode(raw).decode(), base64.urlsafe_b64encode(raw).decode()]).encode()
    assert stored_request(body) == body


PIECES = [
    "password",
    "API_KEY",
    "Bearer ",
    "=",
    ": ",
    ",",
    '"',
    "'",
    "\\",
    "\n",
    "hunter2",
    "://a:",
    "@h",
    "\x1b[m",
    "é",
]
TEXTS = st.lists(st.sampled_from([*PIECES, "value", made(24), "sk-" + made(30)]), max_size=7).map("".join)


@settings(max_examples=300)
@given(TEXTS, TEXTS, TEXTS)
def test_no_text_breaks_json(name, value, following):
    document = {f"a {name}": value, "list": [value, following], "n": 1}
    clean = json.loads(stored_request(json.dumps({"input": document, "nested": json.dumps(document)}).encode()))
    for stored in (clean["input"], json.loads(clean["nested"])):
        assert (len(stored), len(stored["list"]), stored["n"]) == (3, 2, 1)
