PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12), (3, 13)])' 2>/dev/null \
	&& echo $$name && break; done)
BIN := .venv/bin
# Without bytecode, each helper process and worker would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE
INSTALLED := .venv/.installed
# pip would compile on one core, the libraries' own tests too. A few files are for newer Pythons.
INSTALL := install --quiet --no-compile --constraint requirements.txt
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j 0 -x 'site-packages/(.*/tests|transformers/models)/'
# Tests of real processes wait for half of their time, so 2 cores keep 4 workers going.
WORKERS ?= 4
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup --no-loadscope-reorder

.PHONY: install install-programs install-frameworks demo test lint drill bench test-cluster test-dashboard test-lab test-slurm test-deployments test-compose test-frameworks install-cuda-simulated test-cuda-simulated

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.txt
	@test -n "$(PYTHON)" || { echo "depthsweep needs Python 3.11 to 3.13: make PYTHON=..."; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip $(INSTALL) --editable '.[dev]'
	$(COMPILE) .venv/lib || true
	touch $@

demo: install
	$(BIN)/depthsweep run quickstart

install-programs: install
	tests/install-programs

test: install-programs
	$(PYTEST)

# It runs alone, since the nodes that Ray itself launches abort if their agent is slow to start.
AUTOSCALER := tests/cluster/test_autoscaler.py

# Several nodes, ranks, faulty GPUs and the autoscaler, all on this machine.
test-cluster: install-programs
	$(PYTEST) tests/cluster --ignore $(AUTOSCALER)
	$(BIN)/pytest $(AUTOSCALER)

# Every view and action, in Chromium.
test-dashboard: install-programs
	$(PYTEST) tests/dashboard

# Users, uploads and environments. The tests of separate OS users need root.
test-lab: install
	$(PYTEST) tests/lab

# These three at once, so that no core waits for the last test of one of them.
test-deployments: install-programs
	$(PYTEST) tests/cluster tests/dashboard tests/lab --ignore $(AUTOSCALER)
	$(BIN)/pytest $(AUTOSCALER)

# `run --slurm` on a Slurm of its own, with two compute nodes. It needs root and FUSE.
test-slurm: install
	tests/slurm/install-programs
	$(BIN)/pytest tests/slurm

# Makes an environment that sees the packages of .venv behind its own.
define environment_on_top
	$(BIN)/python -m venv $(1)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		>"$$($(1)/bin/python -c 'import site; print(site.getsitepackages()[0])')/base.pth"
endef

# In an environment of its own, since `make test` needs wandb to be absent.
# Its scripts spend their time on imports, which are a fifth quicker if Python seldom collects garbage.
FRAMEWORKS := .venv/frameworks
FRAMEWORK_PACKAGES := absl-py accelerate fire hydra-core lightning tensorboard transformers tyro wandb xgboost-cpu
$(FRAMEWORKS)/.installed: $(INSTALLED)
	$(call environment_on_top,$(FRAMEWORKS))
	echo 'import gc; gc.set_threshold(100_000)' >"$$(echo $(FRAMEWORKS)/lib/*/site-packages)/quick-imports.pth"
	$(FRAMEWORKS)/bin/pip $(INSTALL) $(FRAMEWORK_PACKAGES)
	$(COMPILE) $(FRAMEWORKS)/lib || true
	touch $@

install-frameworks: $(FRAMEWORKS)/.installed

test-frameworks: install-frameworks
	$(FRAMEWORKS)/bin/python -m pytest --numprocesses 2 tests/frameworks

# A CUDA build of torch (5 GB) over a stand-in for the CUDA runtime. Needs Linux on x86-64, and g++.
# The runtime's headers come with torch, and include those of nvidia-cuda-crt.
CUDA := .venv/cuda
CUDA_PACKAGES := torch==2.14.1 nvidia-cuda-crt==13.0.88
$(CUDA)/.installed: $(INSTALLED)
	$(call environment_on_top,$(CUDA))
	$(CUDA)/bin/pip install --quiet --no-compile $(CUDA_PACKAGES)
	touch $@

install-cuda-simulated: $(CUDA)/.installed

test-cuda-simulated: install-cuda-simulated
	$(CUDA)/bin/python -m tests.cuda_simulated.simulator --gpus 4 $(CUDA)/bin/python -m pytest tests/cuda_simulated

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
