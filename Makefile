# Every target sets up .venv by itself. To choose its Python: make PYTHON=/path/to/python3.12 ...
PYTHON ?=
BIN := .venv/bin
INSTALLED := .venv/.installed-dev
DEMO := build/demo
OLDEST := build/oldest
OLDEST_TESTS ?= tests/tap tests/analysis tests/docs tests/tapdiff/sql tests/tapdiff/test_api.py tests/e2e/test_main_path.py
GATEWAYS ?= litellm nginx llama-server

.PHONY: help demo test test-gateways test-clients test-oldest lint docs install-proof samples

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

demo: .venv/.installed-demo ## Record an example app before and after its migration, and compare. Needs no key
	@rm -rf $(DEMO)
	@$(BIN)/python examples/demo.py $(DEMO) --tapdiff $(BIN)/tapdiff

# Or every process that a test starts would compile its modules again.
test test-oldest: export PYTHONDONTWRITEBYTECODE =

test: $(INSTALLED) ## Run the tests
	$(BIN)/python -m pytest -n auto --dist worksteal

test-gateways: $(INSTALLED) ## Install real gateways and test against them. For some only: GATEWAYS="litellm nginx"
	scripts/install-gateways.sh $(GATEWAYS)
	GATEWAYS="$(GATEWAYS)" $(BIN)/python -m pytest tests/gateways

test-clients: $(INSTALLED) ## Install real SDKs, agent frameworks and Codex, and try tapdiff on each. Needs Node
	$(BIN)/python -m tests.clients.run

test-oldest: $(INSTALLED) ## Run the main tests on the lowest versions that pyproject.toml allows
	$(BIN)/python -m venv --clear --without-pip $(OLDEST)
	$(BIN)/python -m uv pip install --quiet --python $(OLDEST)/bin/python --resolution lowest-direct --editable .
	$(BIN)/python -m uv pip freeze --quiet --python $(OLDEST)/bin/python --exclude-editable >$(OLDEST)/versions.txt
	$(BIN)/python -m uv pip install --quiet --python $(OLDEST)/bin/python -c $(OLDEST)/versions.txt --editable '.[dev]'
	$(OLDEST)/bin/python -m pytest -n auto --dist worksteal $(OLDEST_TESTS)

lint: $(INSTALLED) ## Check style, types and the import layers, and the page's scripts. Needs Node
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	scripts/lint-page.sh

docs: $(INSTALLED) ## Generate the pages on rules, tables and the command line again
	for script in scripts/write_*.py; do $(BIN)/python $$script || exit; done

install-proof: $(INSTALLED) ## Install the last commit as a wheel, an sdist, a checkout and a git URL, and use each
	scripts/prove-install.sh

samples: demo ## Record the sample captures again
	for side in before after; do \
		rm -rf captures/sample-$$side && mkdir -p captures/sample-$$side && \
		cp -R $(DEMO)/$$side/capture.json $(DEMO)/$$side/.gitignore $(DEMO)/$$side/log captures/sample-$$side || exit; \
	done
	@echo "A capture ignores itself, so stage these with: git add -f captures/sample-*/{capture.json,.gitignore,log}"

.venv/.installed-%: pyproject.toml
	@PYTHON="$(PYTHON)" scripts/set-up-venv.sh $*
	@touch $@
