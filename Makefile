# Every target sets up what it needs in .venv. Python 3.11 or newer is all that must be there.
PYTHON ?= python3
BIN := .venv/bin
EXTRAS := .[dataframe,plot,onnx,hpc]

.PHONY: demo test test-thorough test-all test-newest test-lowest test-chaos test-hosts
.PHONY: test-slurm lint docs bench

demo: .venv/.package  ## make demo SCHEDULER=tcp://host:8786 uses a cluster of yours
	$(BIN)/python examples/demo.py $(SCHEDULER)

PYTEST := -m pytest -q -n 2 --dist loadfile
test: .venv/.test
	$(BIN)/python $(PYTEST) -m "not thorough"

test-thorough: .venv/.test  ## the near twins of other tests, which `make test` leaves out
	$(BIN)/python $(PYTEST) -m thorough

test-all: test test-thorough

NEWEST_PYTHON := 3.15
test-newest: .venv/newest/.ready  ## needs micromamba, to get that Python from conda-forge
	.venv/newest/bin/python $(PYTEST) -m "not thorough"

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

test-hosts: .venv/.test  ## needs `ip` and `unshare`: workers on hosts of a private network
	$(BIN)/python -m tests.hosts.check_hosts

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

# The most important come first. A colon stands for a space.
BENCHMARKS ?= summary:setup linear.large trees.speed trees.clicks linear.glm tables.evaluation \
	linear.speed summary:headline trees.in_memory trees.small_tables linear.everyday \
	tables.pipeline tables.reading tables.encoding runtime.startup runtime.critical_path \
	runtime.memory trees.prediction tables.one_row trees.exported trees.objectives \
	linear.sweep linear.sweep:--large linear.path published.peers published.experiments \
	runtime.traffic runtime.links linear.out_of_core trees.out_of_core \
	io.svmlight graph.speed graph.spreading linear.strads linear.paramserver
bench: .venv/.bench .venv/adelie/.ready  ## rewrites the tables; see docs/benchmarks/README.md
	@failed=; for each in $(BENCHMARKS); do \
		echo "$$(date +%T) $$each"; \
		$(BIN)/python -m benchmarks.$$(echo $$each | tr : ' ') || failed="$$failed $$each"; \
	done; \
	test -z "$$failed" || { echo "These failed:$$failed"; exit 1; }

# adelie needs NumPy 1. If it does not install, only the comparison with it fails.
.venv/adelie/.ready: | .venv/.package
	$(BIN)/python -m venv $(@D)
	-$(@D)/bin/python -m pip install --quiet "adelie>=1.1.52" && touch $@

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

.venv/newest/.ready: pyproject.toml | .venv/.package
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge \
		python=$(NEWEST_PYTHON) pip
	$(@D)/bin/python -m pip install --quiet --editable "$(EXTRAS)" --group test
	touch $@

.venv/.%: .venv/.package
	$(BIN)/python -m pip install --quiet --editable "$(EXTRAS)" --group $*
	touch $@
