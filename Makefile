PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: run test trial lint bench bench-quick

run: $(VENV)/.has-zookeeper
	$(BIN)/twistd -n --pidfile= heartbeat $(ARGS)

test: $(VENV)/.has-test
	$(BIN)/python -m pytest $(ARGS)

trial: $(VENV)/.has-test
	$(BIN)/python -m twisted.trial $(or $(ARGS),tests)

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy twisted/plugins/*.py
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-quick: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks --quick $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra in setup.cfg.
$(VENV)/.has-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
