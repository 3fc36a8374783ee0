# `make demo` and `make test` work in a fresh clone: they set up .venv first.
PYTHON ?= python3
# The pinned versions to install: cpu or cuda (see envs/).
ENV ?= cpu
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed-$(ENV)

.PHONY: demo test test-slow test-image lint install

demo: $(INSTALLED)
	$(BIN)/manyt5 demo demo

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadscope -m "not slow" $(PYTEST_ARGS)

test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadscope -m slow $(PYTEST_ARGS)

# The worker's tests, on the versions in LUMI's image. IMAGE_PYTHON is a Python 3.12 of its own.
IMAGE_PYTHON ?= $(VENV)/image/bin/python
test-image: $(IMAGE_PYTHON)
	$(IMAGE_PYTHON) -m pip install --quiet -r envs/lumi-image.txt pytest hypothesis psutil langcodes seqeval
	PYTHONPATH="$(CURDIR)/workflow/src" $(IMAGE_PYTHON) -m pytest -m "not slow and not controller" \
		tests/data tests/model tests/training tests/finetuning tests/release $(PYTEST_ARGS)

$(VENV)/image/bin/python:
	python3.12 -m venv $(VENV)/image

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile workflow/Snakefile workflow/rules
	$(BIN)/python .ci/snakemake_lint.py

install: $(INSTALLED)

$(INSTALLED): pyproject.toml envs/cpu.txt envs/$(ENV).txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r envs/$(ENV).txt --editable ".[train,dev]"
	touch $@
