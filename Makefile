PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint pin bench

demo: .venv/installed
	$(BIN)/evopolicy demo

test: lint
	$(BIN)/pytest -q

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# Rewrites constraints.txt from pyproject.toml. Needs uv.
pin:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml

bench: .venv/installed
	$(MAKE) --file benchmarks/Makefile
