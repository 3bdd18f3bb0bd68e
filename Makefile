# make run                  starts Headroom; ARGS="--demo --port 8080" passes options on
# make test                 runs the tests; ARGS="-k queue" passes options on
# make quick                runs the tests that are not marked slow
# make lint                 runs every check that is not a test

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: run test quick lint lock screenshots backup-sample

run: .venv/installed
	@exec $(BIN)/headroom serve $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --max-worker-restart 0 $(ARGS)

quick:
	$(MAKE) test ARGS='-m "not slow"'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python manage.py makemigrations --check --dry-run --settings tests.settings

# Needs uv. Run it after changing the dependencies in pyproject.toml.
lock:
	uv pip compile -q pyproject.toml --universal --python-version 3.11 --no-header --no-annotate -o requirements.txt
	uv pip compile -q pyproject.toml --extra dev -c requirements.txt --universal --python-version 3.11 --no-header --no-annotate -o requirements-dev.txt

# Needs Chromium. ARGS="fleet limits" takes only those pictures.
screenshots: .venv/installed-dev
	$(BIN)/python -m tests.manual_screenshots $(ARGS)

# Run it for each release. The tests restore every release's file, so none is ever written again.
backup-sample: SAMPLE = tests/headroom/core/backups/releases/$(lastword $(shell $(BIN)/headroom --version)).zip
backup-sample:
	@test ! -e $(SAMPLE) || { echo "$(SAMPLE) exists. Raise the version first."; exit 1; }
	export HEADROOM_DATA_DIR=$$(mktemp -d) HEADROOM_SECRET_KEY=only-for-tests DATABASE_URL= && $(BIN)/headroom migrate >/dev/null \
	&& $(BIN)/python manage.py shell -v0 -c 'from tests.headroom.core.backups import released; released.build()' \
	&& $(BIN)/headroom backup $(SAMPLE) && rm -r $$HEADROOM_DATA_DIR

$(BIN)/pip3:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Headroom needs Python 3.11 or later. Name one: make run PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: requirements.txt pyproject.toml | $(BIN)/pip3
	@echo "Installing into .venv, which takes a minute or two the first time."
	$(INSTALL) -r requirements.txt -e .
	@touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(INSTALL) -r requirements-dev.txt
	@touch $@
