# `make repro` runs the study and `make test` the tests. Add GPU=1 for TensorFlow's CUDA libraries.

SUPPORTED := import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])
PYTHON ?= $(shell for python in python3.11 python3.12 python3; do \
	$$python -c '$(SUPPORTED)' 2>/dev/null && echo $$python && break; done)
INSTALLED := .venv/installed$(if $(GPU),-gpu)
BIN := $(CURDIR)/.venv/bin
UV := uv==0.14.0
TWO_CORES := --numprocesses 2 --dist loadfile --no-loadscope-reorder

# DVC starts each stage as `python`.
export PATH := $(BIN):$(PATH)

.PHONY: repro test quick-test lint deps venv lock

repro: venv
	$(if $(GPU),@"$(BIN)/python" -m lungtmb.learning.device)
	@"$(BIN)/python" -m lungtmb.pipeline.recovery
	LUNGTMB_TIMINGS_FOLLOW=1 "$(BIN)/dvc" repro
	@"$(BIN)/python" -m lungtmb.pipeline.timings

test: venv
	"$(BIN)/pytest" $(TWO_CORES)

quick-test: venv
	"$(BIN)/pytest" $(TWO_CORES) -m "not slow"

lint: venv
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

deps: venv
	"$(BIN)/python" -m lungtmb.pipeline.deps

venv: $(INSTALLED)

.venv/bin/uv:
	$(if $(PYTHON),,$(error Python 3.11 or 3.12 is needed; name it with PYTHON=...))
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet $(UV)

# Without compiled bytecode, importing TensorFlow takes three times as long.
$(INSTALLED): pyproject.toml requirements.lock | .venv/bin/uv
	.venv/bin/uv pip install --quiet --python .venv --compile-bytecode \
		--constraints requirements.lock --editable . \
		--requirements pyproject.toml --extra dev $(if $(GPU),--extra gpu)
	touch $@

lock: | .venv/bin/uv
	.venv/bin/uv pip compile --quiet --universal --all-extras --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.lock pyproject.toml
