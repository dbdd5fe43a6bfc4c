#!/bin/sh
# Type-checks and lints the scripts of the HTML report. It needs Node, which tapdiff itself does not.
# With --fix, it first formats them and sorts their imports.
set -eu
cd "$(dirname "$0")/.."

npm install --no-package-lock --no-audit --no-fund --ignore-scripts --prefer-offline --loglevel=error
PATH="$PWD/node_modules/.bin:$PATH"

if [ "${1:-}" = --fix ]; then
    biome check --write
fi
tsc
biome check --error-on-warnings
