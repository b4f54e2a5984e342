PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint benchmark gpu

run: .venv/.has-test
	$(BIN)/fedpoison run quickstart

test: .venv/.has-test
	$(BIN)/pytest

lint: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/.has-test
	$(BIN)/python -m benchmarks

gpu: .venv/.has-test
	$(BIN)/python -c 'import torch; torch.zeros(1, device="cuda")'
	$(BIN)/pytest -m cuda
	$(BIN)/python -m benchmarks --device cuda

# Installs the project with the extra that the file's name gives.
.venv/.has-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
