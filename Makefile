# Everything is installed in .venv. The machine needs only Python 3.11 or later, git and make.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := -m pytest -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test lint site test-oldest test-newest

demo: .venv/installed
	$(BIN)/scalehsic run workflows/demo.yaml --force everything --force links --force given-z

test: .venv/installed-dev
	$(BIN)/python $(PYTEST) $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

site: .venv/installed-dev
	rm -rf build/pages && mkdir -p build/pages
	cp -r README.md CHANGELOG.md LICENSE docs cluster workflows build/pages
	$(BIN)/mkdocs build

# The suite on the lower bounds in pyproject.toml.
test-oldest: $(BIN)/uv
	$(BIN)/uv venv --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --python .venv-oldest --resolution lowest-direct -e ".[test]"
	.venv-oldest/bin/python $(PYTEST) $(ARGS)

# The suite on a later Python, for which the newest zarr is made.
NEWEST ?= python3.13
test-newest: $(BIN)/uv
	$(BIN)/uv venv --clear --python $(NEWEST) .venv-newest
	$(BIN)/uv pip install --python .venv-newest -e ".[test]"
	.venv-newest/bin/python $(PYTEST) $(ARGS)

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	$(BIN)/python -m compileall -q scalehsic
	$(BIN)/scalehsic compile
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@ .venv/installed
