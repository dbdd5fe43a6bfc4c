#!/usr/bin/env bash
# Installs OpenAI's Node SDK into build/node-sdk, where the tests of what findings say about it look. Needs npm.
set -euo pipefail
cd "$(dirname "$0")/.."

mkdir -p build/node-sdk
npm install --prefix build/node-sdk --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel=error openai@7
