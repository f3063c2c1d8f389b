# `make smoke` and `make test` set up all they need. PYTHON= names an environment that is ready already.
VENV ?= .venv
PYTHON ?= $(VENV)/bin/python
export ORT_DISABLE_TELEMETRY := 1
export RAY_USAGE_STATS_ENABLED := 0

.PHONY: smoke test lint

smoke: $(PYTHON)
	$(PYTHON) -m rayvive smoke agents

test: $(PYTHON)
	$(PYTHON) -m pytest -n 2 --dist loadgroup -m "not system" $(PYTEST_ARGS)

lint: $(PYTHON)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy --strict src

$(VENV)/bin/python:
	python3 -m venv $(VENV)

include $(wildcard make/*.mk)
