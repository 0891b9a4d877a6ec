PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/runtime.stamp
	$(BIN)/detbox demo

test: lint
	$(BIN)/pytest -n 2

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# mmengine asks for opencv-python, which needs libGL. The headless wheel owns the same files and does not.
.venv/runtime.stamp: setup.cfg requirements/runtime.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e .
	$(BIN)/python -m pip uninstall -y opencv-python opencv-python-headless
	$(BIN)/python -m pip install --no-deps opencv-python-headless
	touch $@

.venv/dev.stamp: .venv/runtime.stamp requirements/dev.txt requirements/oracles.txt
	$(BIN)/python -m pip install -r requirements/dev.txt
	$(BIN)/python -m pip install --no-deps -r requirements/oracles.txt
	touch $@
