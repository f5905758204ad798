PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-faults test-hosts lint setup

demo: setup
	$(BIN)/bitmill sweep quickstart

test: setup
	$(BIN)/python -m pytest

test-faults: setup
	$(BIN)/python -m pytest -rs tests/faults

test-hosts: setup
	$(BIN)/python -m pytest -rs tests/hosts

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev,mlflow,onnx,optuna,timm]'
	touch $@
