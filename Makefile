PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow quality lint

demo: $(VENV)/core
	$(BIN)/python examples/demo.py

test: $(VENV)/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 -m "not slow"

test-slow: $(VENV)/dev
	$(BIN)/python -m pip install --quiet -c .ci/constraints.txt -e ".[pretrained]"
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 -m slow

quality: $(VENV)/dev
	OMP_NUM_THREADS=1 $(BIN)/python tests/test_quality.py

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/core: pyproject.toml .ci/constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c .ci/constraints.txt -e .
	touch $@

$(VENV)/dev: $(VENV)/core
	$(BIN)/python -m pip install --quiet -c .ci/constraints.txt -e ".[dev]"
	touch $@
