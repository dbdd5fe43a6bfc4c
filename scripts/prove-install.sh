#!/usr/bin/env bash
# Install tapdiff as its users do, from a wheel and from a git URL, and run the demo on each away from the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=$checkout/.venv/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

fail() {
    echo "install proof: $1" >&2
    exit 1
}

quietly() {
    "$@" >output.txt 2>&1 || { cat output.txt >&2; fail "this failed: $*"; }
}

prove() {
    local name=$1 requirement=$2
    quietly "$python" -m venv "$name-venv"
    quietly "$name-venv/bin/python" -m pip install "$requirement"
    # The app keeps the development environment, which has the SDK. Only tapdiff comes from the new one.
    quietly "$python" examples/demo.py "$name-demo" --tapdiff "$name-venv/bin/tapdiff"
    grep -q "Never promise a delivery date" "$name-demo/report.html" || fail "the $name report omits the lost prompt"
    echo "install proof: record, compare and the HTML report work from the $name install"
}

cp -R "$checkout/examples" .
quietly "$python" -m build --outdir dist "$checkout"
wheel=$(echo dist/*.whl)

top_level=$("$python" -m zipfile --list "$wheel" | awk -F / 'NR > 1 && $1 !~ /dist-info$/ { print $1 }' | sort -u | xargs)
[[ $top_level == tapdiff ]] || fail "the wheel's top level should be tapdiff alone, not $top_level"

prove wheel "$wheel"
prove git "git+file://$checkout"
