#!/bin/sh
# Install the project with one of its extras into .venv, making that if need be. $PYTHON chooses the interpreter.
#
#     scripts/set-up-venv.sh dev
set -eu
cd "$(dirname "$0")/.."

new_enough() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null
}

refuse() {
    version=$("$1" --version 2>&1) && found="is $version" || found="does not run"
    echo "tapdiff needs Python 3.12 or newer, and $1 $found. $2" >&2
    exit 2
}

find_python() {
    for candidate in python3 python3.12 python3.13 python3.14 python3.15 python; do
        if new_enough "$candidate"; then
            echo "$candidate"
            return
        fi
    done
    echo python3
}

if [ ! -d .venv ]; then
    python=${PYTHON:-$(find_python)}
    new_enough "$python" || refuse "$python" "Install a newer one, or name it: make PYTHON=/path/to/python3.12"
    # Debian's Python without python3-venv fails halfway, and half a .venv would break the next try too.
    "$python" -m venv .venv || { rm -rf .venv; exit 2; }
fi
new_enough .venv/bin/python || refuse .venv/bin/python "Delete .venv and try again."

echo "Installing into .venv. The first time takes about a minute."
.venv/bin/python -m pip --version >/dev/null 2>&1 || .venv/bin/python -m ensurepip >/dev/null # uv leaves pip out
.venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$1]"
# pip does not compile an editable install, and where PYTHONDONTWRITEBYTECODE is set, every command would do it anew.
.venv/bin/python -m compileall -q tap analysis tapdiff
