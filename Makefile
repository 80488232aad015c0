# Every target sets up what it needs, given Python 3.11 or later.
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
GUARD := clients/typescript
NPM := $(if $(shell command -v npm),cd $(GUARD) && npm)

# The tests start many processes, each of which would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo typescript test test-quick kills bench lint format docs constraints

demo: $(VENV)/.product
	@$(BIN)/spanreplay demo

# Builds the TypeScript guard. Without Node, its tests skip and say so.
typescript: $(if $(NPM),$(GUARD)/node_modules/.installed)
	$(if $(NPM),$(NPM) run --silent build)

test: $(VENV)/.tools typescript
	$(BIN)/pytest --numprocesses auto --dist worksteal $(ARGS)

test-quick: $(VENV)/.tools
	$(BIN)/pytest --numprocesses auto --dist worksteal -m "not (postgres or browser or faults or subprocess)" $(ARGS)

# The fault tests' long round. SEED picks other moments.
KILLS ?= 100
kills: $(VENV)/.tools
	SPANREPLAY_TEST_KILLS=$(KILLS) SPANREPLAY_TEST_SEED=$(SEED) $(BIN)/pytest --capture no tests/faults/test_kills.py $(ARGS)

bench: $(VENV)/.tools
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/.tools typescript
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports
	$(if $(NPM),$(NPM) run --silent lint)

format: $(VENV)/.tools typescript
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(if $(NPM),$(NPM) run --silent format)

docs: $(VENV)/.tools
	$(BIN)/python -m tests.project.command_reference

# Pin what is installed now.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(GUARD)/node_modules/.installed: $(GUARD)/package.json
	$(NPM) install --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later was not found. Name it: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.product
