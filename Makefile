PYTHON ?= python3.11
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run test test-fast test-gui lint bench extension setup lock

run: setup
	$(BIN)/groundtrace generate clutter

test: setup
	@sh scripts/system-libraries.sh chromium libosmesa6 xauth xvfb || echo "The tests that need them will be skipped."
	$(BIN)/pytest -n 2 --dist loadfile

test-fast: setup
	$(BIN)/pytest -n 2 --dist loadfile -m "not blender and not browser and not gui"

test-gui: extension
	$(BIN)/pytest -m gui tests/ui

extension: setup
	$(BIN)/python scripts/build_extension.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: setup
	PYTHONPATH=tests:$$PYTHONPATH $(BIN)/python -m benchmarks $(BENCH)

setup: $(READY)
	@sh scripts/system-libraries.sh

$(READY): requirements.lock pyproject.toml
	@command -v $(PYTHON) >/dev/null || { \
	  echo "$(PYTHON) was not found. Blender's wheel needs Python 3.11: install it, or run make PYTHON=/path/to/it."; \
	  exit 2; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $$(grep '^uv==' requirements.lock)
	$(BIN)/uv pip install --python $(BIN)/python --quiet --compile-bytecode --no-deps -r requirements.lock
	$(BIN)/uv pip install --python $(BIN)/python --quiet --no-deps --no-build-isolation -e .
	touch $@

lock:
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --python-version 3.11 --universal \
	  --constraint scripts/blenderproc-pins.txt --no-header --no-annotate --quiet -o requirements.lock
