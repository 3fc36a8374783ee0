# `make demo` and `make test` work in a fresh clone: they set up .venv first.
PYTHON ?= python3
# The pinned versions to install: cpu or cuda (see envs/).
ENV ?= cpu
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed-$(ENV)

.PHONY: demo test test-slow lint install

demo: $(INSTALLED)
	$(BIN)/manyt5 demo demo

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadscope -m "not slow" $(PYTEST_ARGS)

test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadscope -m slow $(PYTEST_ARGS)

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
