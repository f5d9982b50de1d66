SHELL := bash
.SHELLFLAGS := -o pipefail -c
PYTHON ?= python3
BIN := .venv/bin
# Tests and benchmarks start toporoute hundreds of times, and an installed copy is compiled.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test e2e lint bench waits replay chaos fuzz manifests kind

demo: .venv/.sandbox
	@$(BIN)/python -m sandbox.demo

# Most of these tests wait for a control plane, so more processes than cores pay.
test: .venv/.dev
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder tests/integration tests/unit

e2e: .venv/.dev
	$(BIN)/pytest tests/e2e

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m bench $(ARGS)

waits: .venv/.dev
	$(BIN)/python -m bench.waits $(ARGS)

replay: .venv/.dev
	$(BIN)/python -m bench.replay $(ARGS)

chaos: .venv/.dev
	$(BIN)/python -m bench.chaos $(ARGS)

fuzz: .venv/.dev
	$(BIN)/pip install --quiet --constraint constraints.txt atheris==3.1.0
	$(BIN)/python -m tests.fuzz $(ARGS)

manifests: .venv/.dev
	$(BIN)/python -m manifests.generate
	$(BIN)/python -m manifests.render

kind: .venv/.dev
	manifests/kind/run.sh

.venv/.sandbox .venv/.dev: .venv/.%: pyproject.toml constraints.txt
	@printf "Installing Python packages into .venv "
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --constraint constraints.txt --editable '.[$*]' | while read -r word _; do [[ $$word != Collecting ]] || printf .; done
	@echo " done"
	@touch $@
