# Every target sets up what it needs in .venv. Python 3.11 or newer is all that must be there.
PYTHON ?= python3
BIN := .venv/bin
EXTRAS := .[dataframe,plot,hpc]

.PHONY: demo test test-all test-chaos test-slurm lint docs bench bench-published bench-scale

demo: .venv/.package  ## make demo SCHEDULER=tcp://host:8786 uses a cluster of yours
	$(BIN)/python examples/demo.py $(SCHEDULER)

test: .venv/.test
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not thorough"

test-all: .venv/.test  ## also the near twins of other tests
	$(BIN)/pytest -q -n 2 --dist loadfile

test-chaos: .venv/.test  ## FITS=50 fits while workers are killed, retired and added
	$(BIN)/python -m tests.chaos $(or $(FITS),50)

test-slurm: .venv/.test  ## needs root: starts a one-node SLURM on loopback
	ci/with-slurm.sh $(BIN)/pytest -q tests/slurm/check_slurm.py

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs  ## the site, from build/site/index.html; a warning or a dead link fails it
	rm -rf build/site docs/site/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site . build/site

bench: .venv/.bench bench-scale  ## the others are listed in docs/benchmarks/README.md
	$(BIN)/python -m benchmarks.linear.speed
	$(BIN)/python -m benchmarks.linear.costs
	$(BIN)/python -m benchmarks.linear.sweep
	$(BIN)/python -m benchmarks.trees.speed
	$(BIN)/python -m benchmarks.trees.in_memory
	$(BIN)/python -m benchmarks.tables.pipeline
	$(BIN)/python -m benchmarks.tables.one_row
	$(BIN)/python -m benchmarks.runtime.startup

bench-published: .venv/.bench  ## needs Java 17, for Spark
	$(BIN)/python -m benchmarks.published.peers
	$(BIN)/python -m benchmarks.published.experiments

bench-scale: .venv/.bench  ## needs 20 GB of memory, and Linux with unshare, ip and tc
	$(BIN)/python -m benchmarks.runtime.critical_path
	$(BIN)/python -m benchmarks.linear.scaling
	$(BIN)/python -m benchmarks.runtime.traffic
	$(BIN)/python -m benchmarks.linear.out_of_core
	$(BIN)/python -m benchmarks.runtime.scale
	$(BIN)/python -m benchmarks.runtime.links
	$(BIN)/python -m benchmarks.runtime.cost_model

.venv/.package: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.%: .venv/.package
	$(BIN)/python -m pip install --quiet --editable "$(EXTRAS)" --group $*
	touch $@
