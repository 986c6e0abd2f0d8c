# Every target sets up what it needs in .venv. Python 3.11 or newer is all that must be there.
PYTHON ?= python3
BIN := .venv/bin
EXTRAS := .[dataframe,plot,hpc]

.PHONY: demo test test-all test-share test-lowest test-chaos test-slurm lint docs bench bench-published bench-scale

demo: .venv/.package  ## make demo SCHEDULER=tcp://host:8786 uses a cluster of yours
	$(BIN)/python examples/demo.py $(SCHEDULER)

test: .venv/.test
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not thorough"

test-all: .venv/.test  ## also the near twins of other tests
	$(BIN)/pytest -q -n 2 --dist loadfile

SHARES := 12
SHARE ?= $(shell echo $$((0x$$(git rev-parse --short=7 HEAD || echo 0) % $(SHARES))))
test-share: .venv/.test  ## one share of the near twins, chosen by the commit or by SHARE=0
	$(BIN)/pytest -q -m thorough --share $(SHARE)/$(SHARES)

# The docstrings fit every estimator. The rest is where we lean on the libraries' details.
LOWEST_TESTS ?= daskml_cocoa tests/test_numba.py tests/test_pandas.py tests/test_sklearn.py \
	tests/data/test_dask.py tests/data/test_few_rows.py tests/data/test_lazy_chains.py \
	tests/estimators/test_table_encoder.py tests/io/test_fixtures.py \
	tests/runtime/test_distributed.py tests/runtime/test_shards.py
test-lowest: .venv/lowest/.ready  ## needs Python 3.11 or 3.12, for which those versions have wheels
	NUMBA_CACHE_DIR=$(CURDIR)/.venv/lowest/kernels \
		.venv/lowest/bin/pytest -q -m "not thorough" $(LOWEST_TESTS)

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

.venv/lowest/.ready: .venv/.package ci/lowest.py
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/python ci/lowest.py > $(@D)/pins.txt
	$(BIN)/python -m pip --python $(@D) install --quiet --only-binary :all: \
		--requirement $(@D)/pins.txt --group runner --editable .
	touch $@

.venv/.%: .venv/.package
	$(BIN)/python -m pip install --quiet --editable "$(EXTRAS)" --group $*
	touch $@
