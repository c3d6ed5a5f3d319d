PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo install test lint docs writer broker model bench

demo: .venv/.base
	$(BIN)/keepworth demo

install: .venv/.all

test: .venv/.all
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

writer: .venv/.all
	$(BIN)/python -m keepworth.trainer.writer

docs: .venv/.base
	$(BIN)/python docs/generate.py

broker:
	$(PYTHON) deploy/kafka/broker.py $(ARGS)

model: .venv/.base
	$(INSTALL) gguf
	$(BIN)/python -m deploy.model.serve $(ARGS)

bench: .venv/.peers
	$(BIN)/python -m benchmarks --mem0 .venv/mem0/bin/python --quix .venv/streams/bin/python $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/.all: pyproject.toml | $(BIN)/python
	$(INSTALL) --no-compile --editable ".[kafka,train,mcp,dev]"
	@touch .venv/.base $@

# Each peer pins libraries that the other, or the tests, cannot share.
.venv/.peers: .venv/.all benchmarks/requirements-mem0.txt benchmarks/requirements-kafka.txt
	$(PYTHON) -m venv .venv/mem0
	.venv/mem0/bin/python -m pip install --quiet --editable . --requirement benchmarks/requirements-mem0.txt
	$(PYTHON) -m venv .venv/streams
	.venv/streams/bin/python -m pip install --quiet --editable . --requirement benchmarks/requirements-kafka.txt
	@touch $@
