PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

.PHONY: run quick test lint docs bench scores

run: .venv/base
	$(BIN)/python -m apps.train --algo=a2c

quick: lint
	$(PYTEST) -m quick

test: .venv/dev
	$(PYTEST)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/base
	$(BIN)/python -m docs.generate

# DATA names the folder of the public data files; see docs/scores.md.
bench: .venv/dev
	$(BIN)/python -m benchmarks.speed --rows=throughput,images,time_to_score $(if $(DATA),--dataset="$(DATA)/pendulum_expert.npz")
	$(BIN)/python -m benchmarks.bodies
	$(BIN)/python -m benchmarks.replay
	$(BIN)/python -m benchmarks.checkpoints
	$(BIN)/python -m benchmarks.kills --jobs=2
	$(BIN)/python -m benchmarks.slow_simulator
	$(BIN)/python -m benchmarks.export_checks
	$(BIN)/python -m benchmarks.serving --model=saved_models/zoo/a2c/1
	$(BIN)/python -m benchmarks.serving --model=saved_models/zoo/a2c/1 --soak
	$(BIN)/python -m benchmarks.sweeps
	$(BIN)/python -m benchmarks.large_log
	$(BIN)/python -m benchmarks.players speed

scores: .venv/tasks
	$(BIN)/python -m benchmarks.scores $(if $(DATA),--data_dir="$(DATA)")
	$(BIN)/python -m benchmarks.verdicts
	$(BIN)/python -m benchmarks.cost_limits
	$(BIN)/python -m benchmarks.going_online
	$(BIN)/python -m benchmarks.players spread porters tic_tac_toe connect_four
	$(BIN)/python -m benchmarks.defaults
	$(BIN)/python -m benchmarks.defaults.offline $(if $(DATA),--data_dir="$(DATA)")

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev]"
	touch $@

.venv/tasks: benchmarks/requirements/tasks.txt .venv/dev
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --requirement $<
	touch $@
