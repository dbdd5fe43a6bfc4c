"""Runs docs/gateways.md on a small gateway that drops one field. The model is scripted."""

import json
import re
import shutil
from http.client import HTTPConnection

from examples.scripted_server import ScriptedServer
from tapdiff.explain.catalog import RULES
from tests.gateways.servers import free_ports
from tests.support.guides import ROOT, follow, rules_in
from tests.support.origin import Origin

PAGE = (ROOT / "docs" / "gateways.md").read_text(encoding="utf-8")


def drop_the_limit(peer):
    request = json.loads(peer.body)
    request.pop("max_output_tokens", None)
    upstream = HTTPConnection("127.0.0.1", peer.server.upstream_port)
    upstream.request("POST", peer.path, json.dumps(request), {"content-type": "application/json"})
    response = upstream.getresponse()
    peer.head(response.status, {"content-type": response.headers["content-type"], "connection": "close"})
    peer.wfile.write(response.read())
    upstream.close()


def test_the_commands_find_the_dropped_field(tmp_path):
    shutil.copytree(ROOT / "examples" / "order_assistant", tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "on_responses.py", tmp_path / "app.py")
    (listener,) = free_ports(1)
    page = re.sub(r"(?m)^tapdiff gateway .*", r"\g<0>  # status 1", PAGE.replace("8081", str(listener)))
    printed = {}
    with ScriptedServer() as provider, Origin(drop_the_limit) as gateway:
        urls = {"GATEWAY_URL": gateway.base_url, "PROVIDER_URL": provider.base_url}
        for section in page.split("\n##"):
            gateway.upstream_port = listener if "--upstream-port" in section else provider.server_address[1]
            for line, text in follow(section, tmp_path, MODEL="gpt-5-mini", **urls):
                printed[line.split()[1]] = printed.get(line.split()[1], "") + text

    assert "gateway-dropped-field" in rules_in(printed["gateway"])
    assert "dropped max_output_tokens (200)" in printed["gateway"]
    assert "response.completed" in printed["show"]


def test_the_findings_that_it_names_exist():
    assert set(re.findall(r"`([a-z]+(?:-[a-z]+)+)`", PAGE)) <= set(RULES)
