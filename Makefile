PYTHON ?= $(shell for name in python3.11 python3.10; do $$name -V >/dev/null 2>&1 && echo $$name && exit; done; echo python3)
BIN := .venv/bin
JOBS ?= 2

.PHONY: demo test test-slow lint speed scores published exploration actors fronts

demo: .venv/installed
	@$(BIN)/tfa-ext train --gin_file ppo_cartpole.gin --root_dir runs/demo

test: .venv/installed-dev
	$(BIN)/pytest -n $(JOBS)

test-slow: .venv/installed-dev
	$(BIN)/pytest -n $(JOBS) -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

speed scores published exploration actors fronts: .venv/installed-benchmarks
	$(BIN)/python -m benchmarks.$@

$(BIN)/python:
	$(if $(filter 3.10 3.11,$(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)),,\
	  $(error tfa_ext needs Python 3.10 or 3.11: install one, or run make PYTHON=/path/to/python3.11))
	$(PYTHON) -m venv .venv

.venv/installed: setup.py | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-%: setup.py | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*,multi-objective,box2d,mujoco]'
	@touch $@ .venv/installed
