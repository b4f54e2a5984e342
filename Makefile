PYTHON ?= python3
BIN := .venv/bin
WORKERS := --numprocesses auto --maxprocesses 4 --dist loadfile
IN_PARALLEL := OMP_NUM_THREADS=1 $(BIN)/pytest $(WORKERS)

SCENARIOS := $(subst _,-,$(basename $(notdir $(wildcard scenarios/[a-z]*.py))))
STUDIES := poisons ablation trace leaderboard leaderboard-fedavg recommend

.PHONY: run test test-long test-slow test-standin lint docs tutorial-figures reproduce benchmark gpu

run: .venv/.has-test
	$(BIN)/fedpoison run quickstart

test: .venv/.has-test
	$(IN_PARALLEL) -m 'not (long or flower or slow)'

test-long: .venv/.has-test
	$(IN_PARALLEL) -m '(long or flower) and not slow'

test-slow: .venv/.has-test
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow

# Any command runs on the stand-in for a GPU after `python -m tests.standin`.
test-standin: .venv/.has-test
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.standin pytest $(WORKERS) -m 'cuda and not (long or flower or slow)'

lint: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.has-docs
	$(BIN)/python -m manual

# The tutorial's test runs its commands, and these are what they draw.
tutorial-figures: .venv/.has-test
	mkdir -p results
	$(BIN)/pytest --quiet --basetemp results/tutorial 'tests/test_docs.py::test_a_page_s_examples_run[tutorial.md]'
	cd results/tutorial/*current/results && set -e; to=$(CURDIR)/docs/figures; \
	  for name in trained attacked defended own; do cp $$name/figure.png $$to/tutorial-$$name.png; done; \
	  cp looked/trace.png $$to/tutorial-trace.png; \
	  cp board/heat-map.png $$to/tutorial-board.png; \
	  cd .. && pdflatex -interaction batchmode paper.tex; bibtex paper; \
	  pdflatex -interaction batchmode paper.tex; \
	  pdftoppm -png -singlefile -r 150 paper.pdf $$to/tutorial-table

# Finished runs are kept in results/, so this goes on from where it stopped.
reproduce: tutorial-figures $(addprefix reproduce-,$(SCENARIOS) $(STUDIES))

reproduce-%: .venv/.has-test
	$(BIN)/fedpoison run $* $(OPTIONS)
	cp results/$*/$(FIGURE) docs/figures/$*.png
	cp results/$*/table.md docs/figures/$*.md

FIGURE := figure.png
reproduce-backdoors: FIGURE := backdoor.png
reproduce-pretrained-threshold: .venv/.has-lora
# The whole of bucketing's table would take ten hours of one core.
reproduce-bucketing: OPTIONS := --set 'partition=shards(each=1)' \
  --set 'strategy=[mean,krum,bucketing+krum,cwmed,bucketing+cwmed]'
reproduce-leaderboard: OPTIONS := --trials 12 \
  --search normalize=true --search 'momentum=[0,0.9]' --search 'optimizer.lr={low=0.005,high=1}'

reproduce-leaderboard reproduce-leaderboard-fedavg: reproduce-%: .venv/.has-test
	$(BIN)/fedpoison compare examples/$*.toml $(OPTIONS)
	cp results/$*/heat-map.png docs/figures/$*.png
	cp results/$*/table.md docs/figures/$*.md

reproduce-poisons: reproduce-fixed-poisons
	cp results/fixed-poisons/poisons.png docs/figures/poisons.png

reproduce-ablation: .venv/.has-test
	$(BIN)/fedpoison run examples/ablation.toml
	cp results/ablation/figure.png docs/figures/ablation.png

reproduce-trace: .venv/.has-test
	$(BIN)/fedpoison compare --strategy multi-krum,cwtm --attack ipm --seeds 1 --set trace=true --out results/trace
	cp results/trace/trace.png docs/figures/trace.png

reproduce-recommend: .venv/.has-test
	$(BIN)/fedpoison recommend examples/recommend.toml --trials 80
	cp results/recommend-recommend/figure.png docs/figures/recommend.png

benchmark: .venv/.has-benchmark
	$(BIN)/python -m benchmarks

gpu: .venv/.has-test .venv/.has-benchmark
	$(BIN)/python -c 'import torch; torch.zeros(1, device="cuda")'
	$(BIN)/pytest -m 'cuda and not standin'
	$(BIN)/python -m benchmarks --device cuda

# Installs the project with the extra that the file's name gives.
.venv/.has-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
