# Each target does its own set-up, in .venv. It needs Python 3.14 and Rust 1.100.
PYTHON ?= python3
export VIRTUAL_ENV := $(CURDIR)/.venv
export PATH := $(VIRTUAL_ENV)/bin:$(PATH)
BIN := .venv/bin
TEST_EXTRAS := dask,dev,parquet,polars,river,xlsx
SOURCES := Cargo.toml Cargo.lock pyproject.toml requirements.lock $(shell find src -type f)
# Each instruction set adds a copy of the SIMD code to compile. SSE2 also serves SSE4.2 processors.
SIMD_FLAGS := $(RUSTFLAGS) --cfg disable_dispatch_sse4_2
CARGO := RUSTFLAGS="$(SIMD_FLAGS) --cfg disable_dispatch_avx512" cargo
# Panic messages would otherwise hold the paths of the build machine.
CARGO_HOME ?= $(HOME)/.cargo
MATURIN := RUSTFLAGS="$(SIMD_FLAGS) --remap-path-prefix=$(CARGO_HOME)=cargo" $(BIN)/maturin
WHEEL_DIRECTORY ?= dist

.PHONY: demo test build-rust-tests lint wheel bench stress training lock

demo: .venv/core.built
	$(BIN)/ctrs reproduce duffing

test: .venv/test.built .venv/sktime.installed
	$(CARGO) test --locked
	$(BIN)/pytest --numprocesses=auto
	PYTHONPATH=python .venv/sktime/bin/pytest -k sktime tests/integrations/test_sktime.py tests/test_doc*.py

build-rust-tests:
	$(CARGO) test --locked --no-run --quiet

# mypy runs beside sktime, on NumPy 2.5: the overloads of 2.6 make it several times slower.
lint: .venv/test.built .venv/sktime.installed
	cargo fmt --check
	$(CARGO) clippy --locked --all-targets --all-features -- --deny warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	.venv/sktime/bin/mypy
	PYTHONPATH=python .venv/sktime/bin/python -m mypy.stubtest --mypy-config-file pyproject.toml ctrs._native
	$(BIN)/python .ci/licenses.py | cmp - THIRD-PARTY-LICENSES

wheel: $(BIN)/maturin
	$(MATURIN) build --locked --out $(WHEEL_DIRECTORY)

bench: .venv/core.built .venv/bench.installed
	PYTHONPATH=python .venv/bench/bin/python -m benches speed
	PYTHONPATH=python .venv/bench/bin/python -m benches accuracy

stress: .venv/test.built .venv/sktime.installed
	for script in $(filter-out %/sktime_checks.py,$(wildcard tests/stress/*.py)); do \
		$(BIN)/python $$script || exit 1; \
	done
	PYTHONPATH=python .venv/sktime/bin/python tests/stress/sktime_checks.py
	$(BIN)/pytest -m hypothesis --hypothesis-profile=stress

# The network is trained on the one-step model's output, so the crate is rebuilt in between.
training: .venv/core.built
	$(BIN)/python -m training.kriging
	$(BIN)/python -m training.forecaster
	$(BIN)/python -m training.detector
	$(BIN)/python -m training.multivariate
	$(MAKE) .venv/core.built
	$(BIN)/pip install --quiet torch
	$(BIN)/python -m training.horizon

COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --no-header --no-annotate --universal --upgrade

# statsforecast needs pandas 2, which serves everything in ctrs except its file reader.
lock: $(BIN)/uv
	$(COMPILE) --extra=$(TEST_EXTRAS) --output-file requirements.lock
	$(COMPILE) --extra=$(TEST_EXTRAS),sktime --output-file tests/sktime.lock
	echo "pandas<3" | $(COMPILE) --extra=bench --overrides - --output-file benches/requirements.lock
	cargo update
	$(BIN)/python .ci/licenses.py > THIRD-PARTY-LICENSES

$(BIN)/maturin:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock maturin

$(BIN)/uv: | $(BIN)/maturin
	$(BIN)/pip install --quiet uv

# sktime and the benchmark peers cap library versions, so each has an environment of its own.
.venv/sktime.installed: tests/sktime.lock
.venv/bench.installed: benches/requirements.lock
.venv/sktime.installed .venv/bench.installed: .venv/%.installed: | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/$*
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv/$* --requirements $<
	touch $@

EXTRAS_test := --extras=$(TEST_EXTRAS)

.venv/%.built: $(SOURCES) | $(BIN)/maturin
	PIP_CONSTRAINT=requirements.lock UV_CONSTRAINT=requirements.lock $(MATURIN) develop --locked $(EXTRAS_$*)
	touch $@ .venv/core.built
