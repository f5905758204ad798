PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint setup

demo: setup
	$(BIN)/bitmill sweep quickstart

test: setup
	$(BIN)/python -m pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev,onnx,optuna,timm]'
	touch $@
