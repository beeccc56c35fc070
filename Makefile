PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12), (3, 13)])' 2>/dev/null \
	&& echo $$name && break; done)
BIN := .venv/bin
# Without bytecode, each helper process and worker would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE
INSTALLED := .venv/.installed

.PHONY: install demo test lint drill bench test-cluster test-dashboard test-lab test-compose test-frameworks

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.txt
	@test -n "$(PYTHON)" || { echo "depthsweep needs Python 3.11 to 3.13: make PYTHON=..."; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/depthsweep run quickstart

test: install
	tests/install-programs
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

# Several nodes, ranks, faulty GPUs and the autoscaler, all on this machine.
test-cluster: install
	tests/install-programs
	$(BIN)/pytest --numprocesses 2 --dist loadgroup tests/cluster

# Every view and action, in Chromium.
test-dashboard: install
	tests/install-programs
	$(BIN)/pytest --numprocesses 2 --dist loadgroup tests/dashboard

# Users, uploads and environments. The tests of separate OS users need root.
test-lab: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup tests/lab

# In an environment of its own, on top of .venv, since `make test` needs wandb to be absent.
FRAMEWORKS := .venv/frameworks
FRAMEWORK_PACKAGES := absl-py accelerate fire hydra-core lightning tensorboard transformers tyro wandb xgboost-cpu
$(FRAMEWORKS)/.installed: $(INSTALLED)
	$(BIN)/python -m venv $(FRAMEWORKS)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		>"$$($(FRAMEWORKS)/bin/python -c 'import site; print(site.getsitepackages()[0])')/base.pth"
	$(FRAMEWORKS)/bin/pip install --quiet --constraint requirements.txt $(FRAMEWORK_PACKAGES)
	touch $@

test-frameworks: $(FRAMEWORKS)/.installed
	$(FRAMEWORKS)/bin/python -m pytest --numprocesses 2 tests/frameworks

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

drill: install
	$(BIN)/python -m tests.drill

bench: install
	$(BIN)/python -m benchmarks

test-compose: install
	tests/compose/run
