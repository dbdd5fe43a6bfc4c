# Every target sets up .venv by itself. To choose its Python: make PYTHON=/path/to/python3.12 ...
PYTHON ?=
BIN := .venv/bin
INSTALLED := .venv/.installed
DEMO := build/demo
GATEWAYS ?= litellm nginx llama-server

.PHONY: help demo test test-gateways test-clients lint docs install-proof samples

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

demo: $(INSTALLED) ## Record an example app before and after its migration, and compare. Needs no key
	@rm -rf $(DEMO)
	@$(BIN)/python examples/demo.py $(DEMO) --tapdiff $(BIN)/tapdiff

test: $(INSTALLED) ## Run the tests
	$(BIN)/python -m pytest -n auto

test-gateways: $(INSTALLED) ## Install real gateways and test against them. For some only: GATEWAYS="litellm nginx"
	scripts/install-gateways.sh $(GATEWAYS)
	GATEWAYS="$(GATEWAYS)" $(BIN)/python -m pytest tests/gateways

test-clients: $(INSTALLED) ## Install real SDKs and Codex, and record each. Needs Node
	$(BIN)/python -m tests.clients.run

lint: $(INSTALLED) ## Check style, types and the import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED) ## Generate the pages on rules, tables and the command line again
	for script in scripts/write_*.py; do $(BIN)/python $$script || exit; done

install-proof: $(INSTALLED) ## Run the demo on a wheel, and on the last commit installed from a git URL
	scripts/prove-install.sh

samples: demo ## Record the sample captures again
	for side in before after; do \
		rm -rf captures/sample-$$side && mkdir -p captures/sample-$$side && \
		cp -R $(DEMO)/$$side/capture.json $(DEMO)/$$side/.gitignore $(DEMO)/$$side/log captures/sample-$$side || exit; \
	done
	@echo "A capture ignores itself, so stage these with: git add -f captures/sample-*/{capture.json,.gitignore,log}"

$(INSTALLED): pyproject.toml
	@PYTHON="$(PYTHON)" scripts/set-up-venv.sh
	@touch $@
