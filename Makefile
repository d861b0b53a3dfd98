PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
FAST = sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2

.PHONY: install demo quick test lint

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test,lint]'
	touch $@

demo: install
	$(BIN)/mel-ray link examples/documents.jsonl --kb examples/entities.jsonl --model $(FAST) --out out/demo --overwrite
	$(BIN)/python examples/show_links.py out/demo

quick: install
	$(BIN)/pytest -m 'not slow'

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
