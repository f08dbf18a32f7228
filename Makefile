# Each goal makes the environment first. Pass more arguments as in `make nightly ARGS="--require cuda"`.
PYTHON ?= python3
VENV ?= .venv
# One more than the cores, since many tests wait; at most four, since each starts workers of its own.
TEST_PROCESSES ?= $(shell n=$$(nproc); echo $$((n < 4 ? n + 1 : 4)))
CUDA := $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo ,cuda)

export ORT_DISABLE_TELEMETRY ?= 1

.PHONY: nightly test test-direct lint benchmarks environment

nightly: environment
	$(VENV)/bin/suiterun suites/nightly.yaml $(ARGS)

test: $(VENV)/with-dev
	$(VENV)/bin/python -m compileall -q src  # Hundreds of processes import it, and may not write bytecode themselves.
	$(VENV)/bin/pytest -n $(TEST_PROCESSES) --dist loadgroup $(ARGS)

test-direct: export OPENBLAS_NUM_THREADS ?= 1# Its idle threads spin in each of a hundred workers.
test-direct: $(VENV)/with-dev
	$(VENV)/bin/pytest -n $(TEST_PROCESSES) --dist loadgroup -m "not whole_run" $(ARGS)

lint: $(VENV)/with-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache --no-logo

benchmarks: $(VENV)/with-dev $(VENV)/with-bench
	status=0; for name in verdicts inputs invariants conversions hunt upgrades release speed scaling noise; do $(VENV)/bin/python benchmarks/$$name.py || status=1; done; exit $$status

environment: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable '.[text,tables,packages,webgpu,openvino$(CUDA)]'
	touch $@

$(VENV)/with-%: $(VENV)/installed
	$(VENV)/bin/pip install --quiet --editable '.[ray,$*]'
	touch $@
