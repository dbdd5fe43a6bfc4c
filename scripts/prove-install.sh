#!/usr/bin/env bash
# Install the last commit in each way that users do, and use it away from the checkout.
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

# prove NAME REQUIREMENT...
prove() {
    local name=$1
    shift
    quietly "$python" -m venv --without-pip "$name-venv"
    quietly "$python" -m uv pip install --python "$name-venv/bin/python" "$@"
    quietly "$name-venv/bin/python" -m tapdiff --version
    quietly "$name-venv/bin/python" -c "import tapdiff; tapdiff.compare('sample-before', 'sample-after').write('$name.html')"
    grep -q "Never promise a delivery date" "$name.html" || fail "the $name report omits the lost prompt"
    echo "install proof: the command, the API and the HTML report work from the $name install"
}

# As on Windows, where git writes a symlink as a small text file.
git -c core.symlinks=false clone --quiet "$checkout" no-symlinks
cp -R no-symlinks/examples no-symlinks/captures/sample-* .
# A user's own modules, which must neither hide tapdiff's nor be imported.
echo 'raise SystemExit("tapdiff imported a module of the user")' | tee analysis.py >tap.py

quietly "$python" -m build --installer uv --outdir dist no-symlinks
top_level=$("$python" -m zipfile --list dist/*.whl | awk -F / 'NR > 1 && $1 !~ /dist-info$/ { print $1 }' | sort -u | xargs)
[[ $top_level == tapdiff ]] || fail "the wheel's top level should be tapdiff alone, not $top_level"

prove wheel dist/*.whl
prove sdist dist/*.tar.gz
prove checkout ./no-symlinks
prove editable --editable ./no-symlinks
prove git "git+file://$checkout"

# The app keeps the development environment, which has the SDK. Only tapdiff comes from the new one.
quietly "$python" examples/demo.py demo --tapdiff wheel-venv/bin/tapdiff
echo "install proof: the demo records and compares with the wheel install"
