"""Runs the probes inside the test's process, and reads their result."""

from tapdiff.analysis.findings.options import Options
from tapdiff.probe.probe_run import choose
from tapdiff.probe.run import run_probes
from tapdiff.tap.client import Client, target_for
from tests.support.probed_server import MODEL


def probe(base_url, folder, *only, model=MODEL, timeout=120, max_tokens=1000, key=None):
    with Client(target_for(base_url, key_env=key and "KEY", environ={"KEY": key}), timeout=timeout) as client:
        settings = {"max_tokens": max_tokens, "output": folder / "capture", "options": Options()}
        return run_probes(client, model, choose(only), progress=lambda line: None, **settings)


def states(result, protocol="Responses"):
    (table,) = result.tables
    return {row[0].text: row[table.columns.index(protocol)].text for row in table.rows}


def unusual(result, protocol="Responses"):
    return {name: state for name, state in states(result, protocol).items() if state not in ("works", "n/a")}


def findings(result):
    return sorted((finding.severity, finding.rule) for finding in result.findings)
