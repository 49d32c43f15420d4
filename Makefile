# The tests need onnxruntime, which has no build for Python 3.15 yet.
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin

.PHONY: demo test lint pin bench

demo: .venv/installed
	$(BIN)/evopolicy demo

test: lint
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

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
	uv pip compile --quiet --upgrade --universal --python-version $(VERSION) --extra dev --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml

bench: .venv/installed
	$(MAKE) --file benchmarks/Makefile
