PYTHON ?= python3
BIN := .venv/bin

SCENARIOS := $(subst _,-,$(basename $(notdir $(wildcard scenarios/[a-z]*.py))))
# The whole of bucketing's table would take four hours.
SOME_CELLS := --set partition=shards(each=1) \
  --set strategy=[mean,bucketing+mean,krum,bucketing+krum,cwmed,bucketing+cwmed]

.PHONY: run test test-slow lint reproduce benchmark gpu

run: .venv/.has-test
	$(BIN)/fedpoison run quickstart

test: .venv/.has-test
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m 'not slow'

test-slow: .venv/.has-test
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow

lint: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Finished runs are kept in results/, so this goes on from where it stopped.
reproduce: .venv/.has-test .venv/.has-lora
	set -ef; for name in $(SCENARIOS); do \
	  $(BIN)/fedpoison run $$name $$(test $$name != bucketing || echo '$(SOME_CELLS)'); \
	  cp results/$$name/$$(test $$name = backdoors && echo backdoor || echo figure).png \
	    docs/figures/$$name.png; \
	  cp results/$$name/table.md docs/figures/$$name.md; \
	done
	cp results/fixed-poisons/poisons.png docs/figures/poisons.png
	$(BIN)/fedpoison compare examples/leaderboard.toml --tune
	$(BIN)/fedpoison compare examples/leaderboard-fedavg.toml
	set -e; for name in leaderboard leaderboard-fedavg; do \
	  cp results/$$name/heat-map.png docs/figures/$$name.png; \
	  cp results/$$name/table.md docs/figures/$$name.md; \
	done

benchmark: .venv/.has-benchmark
	$(BIN)/python -m benchmarks

gpu: .venv/.has-test .venv/.has-benchmark
	$(BIN)/python -c 'import torch; torch.zeros(1, device="cuda")'
	$(BIN)/pytest -m cuda
	$(BIN)/python -m benchmarks --device cuda

# Installs the project with the extra that the file's name gives.
.venv/.has-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
