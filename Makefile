PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-slow lint

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/orchestrate sweep --all --data digits --preset smoke --binary 3,8

test: setup
	$(BIN)/pytest -q

test-slow: setup
	$(BIN)/pytest -q -m slow

# mypy and import-linter find the three folders under their installed name through a link.
lint: setup
	mkdir -p build/typing && ln -sfn ../.. build/typing/uqsweep
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p uqsweep.data -p uqsweep.methods -p uqsweep.orchestrator
	PYTHONPATH=build/typing $(BIN)/lint-imports
