PYTHON_VERSIONS := 3.11 3.13
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: run test test-fast test-blender5 test-gui lint docs bench extension setup lock

run: setup
	$(BIN)/groundtrace generate clutter

test: setup
	@sh scripts/system-libraries.sh chromium libosmesa6 xauth xvfb || echo "The tests that need them will be skipped."
	$(BIN)/pytest -n 2 --dist loadfile

test-fast: setup
	$(BIN)/pytest -n 2 --dist loadfile -m "not blender and not browser and not slow and not gui"

# Compares a short render on Blender 5.2, in an environment of its own, with one in the usual environment.
test-blender5: setup
	$(MAKE) setup VENV=.venv-3.13 PYTHON_VERSIONS=3.13 PYTHON=
	GROUNDTRACE_OTHER_PYTHON=$(CURDIR)/.venv-3.13/bin/python $(BIN)/pytest tests/synth/test_blender_versions.py -k another_blender

test-gui: extension
	$(BIN)/pytest -m gui tests/ui

extension: setup
	$(BIN)/python scripts/build_extension.py

docs: setup
	$(BIN)/mkdocs build --strict

lint: setup docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: setup
	PYTHONPATH=tests:$$PYTHONPATH $(BIN)/python -m benchmarks $(BENCH)

setup: $(READY)
	@sh scripts/system-libraries.sh

$(READY): requirements.lock pyproject.toml
	test -x $(BIN)/pip || { python=$${PYTHON:-$$(sh scripts/find-python.sh $(PYTHON_VERSIONS))} && "$$python" -m venv $(VENV); }
	$(BIN)/pip install --quiet $$(grep '^uv==' requirements.lock)
	$(BIN)/uv pip install --python $(BIN)/python --quiet --compile-bytecode --no-deps -r requirements.lock
	$(BIN)/uv pip install --python $(BIN)/python --quiet --no-deps --no-build-isolation -e .
	touch $@

lock:
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --python-version 3.11 --universal \
	  --constraint scripts/blenderproc-pins.txt --no-header --no-annotate --quiet -o requirements.lock
