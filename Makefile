PYTHON ?= python3
VENV ?= .venv
# Where torch comes from, if not from pip's usual index. docs/install.md names one with CPU builds.
TORCH_INDEX ?=

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install -c $(VENV)/constraints.txt
INSTALL_TORCH := $(INSTALL) $(TORCH_INDEX:%=--index-url %) $(shell grep -o '"torch>=[^"]*"' pyproject.toml)
# Each worker takes a run of neighbouring tests, which share their fitted models.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-ci test-exhaustive quality lint docs gallery

demo: $(VENV)/core
	$(BIN)/python examples/demo.py

test: $(VENV)/dev
	$(PYTEST) -m "not slow and not exhaustive"

test-ci: $(VENV)/dev $(VENV)/pretrained
	$(PYTEST) -m "not exhaustive" --durations 15

test-exhaustive: $(VENV)/dev $(VENV)/pretrained
	$(PYTEST) -m exhaustive

quality: $(VENV)/dev
	OMP_NUM_THREADS=1 $(BIN)/python tests/test_quality.py

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/docs
	$(BIN)/python -m sphinx --quiet --fresh-env --fail-on-warning docs build/docs
	@echo "The site is at build/docs/index.html"

gallery: $(VENV)/dev
	OMP_NUM_THREADS=1 $(BIN)/python docs/draw_gallery.py

# The pinned torch is preferred. Where it has no wheel, any torch in our range will do.
$(VENV)/core: pyproject.toml .ci/constraints.txt
	$(PYTHON) -m venv $(VENV)
	cp .ci/constraints.txt $(VENV)/constraints.txt
	$(INSTALL_TORCH) || { \
	    echo "The pinned torch could not be installed. Trying the others that sknumembed admits."; \
	    grep -v '^torch==' .ci/constraints.txt > $(VENV)/constraints.txt && $(INSTALL_TORCH); }
	$(INSTALL) -e .
	touch $@

$(VENV)/dev $(VENV)/docs $(VENV)/pretrained: $(VENV)/core
	$(INSTALL) -e ".[$(@F)]"
	touch $@
