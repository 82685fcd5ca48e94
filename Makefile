PYTHON ?= python3
# The release that the tests and the figures in the docs are for.
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: lab test test-all test-extended setup bytecode lint torches binder docs

lab: setup
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) notebooks/00-quick-start.ipynb

test: bytecode
	$(BIN)/pytest -m "not extended" --numprocesses 2 --dist loadfile

# Adds the browser, other torch releases, the notebooks and packaging.
test-all: test test-extended

test-extended: bytecode torches
	$(BIN)/pytest -m extended --numprocesses 2 --dist loadfile

setup: .venv/installed

# The tests start thousands of processes. With PYTHONDONTWRITEBYTECODE each would compile jitviz anew.
bytecode: setup
	$(BIN)/python -m compileall -q jitviz

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[dev]"
	touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The other torch releases that the tests run on: about 11 GB, in the cache that `jitviz cache` lists.
torches: setup
	$(BIN)/python -m tests.support.torches

# Builds binder/, and an exported repository, with micromamba, and runs them as a user who is not root.
binder: setup
	CI=true $(BIN)/pytest tests/test_binder.py

# Rewrites docs/rules.md, which is generated from the code.
docs: setup
	$(BIN)/python -m tests.support.generated_docs
