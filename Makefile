PYTHON ?= python3
# Without a GPU, name PyTorch's CPU index here: its default build brings 3 GB of CUDA.
TORCH_INDEX ?=
VENV ?= .venv
PIP_INSTALL = $(VENV)/bin/pip install --quiet --no-compile --constraint requirements.lock
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: run test test-guards test-slow generate lint install lock

run: $(VENV)/runnable
	PYTHONDONTWRITEBYTECODE= $(VENV)/bin/dvc repro

test: install
	$(VENV)/bin/pytest -n 2 --dist worksteal -m "not slow"

# The slow tests that guard safety, and what users do every day.
test-guards: install
	$(VENV)/bin/pytest -n 2 --dist worksteal -m guard

# Run it before a release, and whenever sweeps, tracking, runtime or envs change.
test-slow: install
	$(VENV)/bin/pytest -n 2 --dist worksteal -m slow

# dvc.yaml and params.yaml, from the code.
generate: install
	$(VENV)/bin/python -m saferl_core.project.generate

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

install: $(VENV)/installed

# safety-gymnasium's own pins cannot be resolved on a current Python, so it comes without them.
# Compiling every module would take longer than all the rest, so that is left to its first import.
$(VENV)/runnable: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "saferl needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(if $(TORCH_INDEX),$(PIP_INSTALL) --no-deps --index-url $(TORCH_INDEX) torch)
	$(PIP_INSTALL) --editable ".[onnx]"
	$(PIP_INSTALL) --no-deps safety-gymnasium==1.0.0
	touch $@

# The tests start hundreds of processes, which may be forbidden to save what they compile.
# Some packages ship templates named .py, which do not compile: pip passes over those too.
$(VENV)/installed: $(VENV)/runnable
	$(PIP_INSTALL) --editable ".[onnx,ray,dev]"
	$(VENV)/bin/python -c 'import compileall, sys; compileall.compile_dir(sys.prefix, quiet=2, workers=0)'
	touch $@

# Pins what is installed now. Run it in a fresh venv after changing the dependencies.
lock:
	$(VENV)/bin/pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock
