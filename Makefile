# `make smoke` and `make test` set up all they need in .venv.
# EXTRAS=all adds the heavy frameworks, whose tests skip without them. PYTHON= names a ready environment.
VENV ?= .venv
PYTHON ?= $(VENV)/bin/python
EXTRAS ?= build,plot
export ORT_DISABLE_TELEMETRY := 1
export RAY_USAGE_STATS_ENABLED := 0

OWN_VENV := $(filter $(VENV)/bin/python,$(PYTHON))
BASE_INSTALL := $(if $(OWN_VENV),$(VENV)/.base)
DEVELOPMENT_INSTALL := $(if $(OWN_VENV),$(VENV)/.development-$(EXTRAS))

.PHONY: smoke test lint test-installs benchmark

smoke: $(BASE_INSTALL)
	$(PYTHON) -m rayvive smoke agents

test: $(PYTHON)
	$(PYTHON) -m pytest -n 2 --dist loadgroup -m "not system" $(PYTEST_ARGS)

# mypy reads the frameworks' own types, so this needs EXTRAS=all.
lint: $(PYTHON)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy --strict src
	$(dir $(PYTHON))lint-imports

test-installs: $(PYTHON)
	$(PYTHON) -m pytest -n 2 -m system tests/test_installs.py tests/compat $(PYTEST_ARGS)

benchmark: $(PYTHON)
	PATH="$(abspath $(dir $(PYTHON))):$$PATH" $(PYTHON) -m benchmarks.speed --chart docs/speed.png

$(VENV)/.base: pyproject.toml
	@for python in python3 python3.14 python3.13 python3.12 python3.11; do \
		if $$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then \
			exec $$python -m venv $(VENV); \
		fi; \
	done; echo "error: rayvive needs Python 3.11 or later, and none is on the PATH." >&2; exit 3
	$(PYTHON) -m pip install --quiet --editable .
	@touch $@

$(VENV)/.development-$(EXTRAS): $(VENV)/.base
	$(PYTHON) -m pip install --quiet "pip>=25.1"
	$(PYTHON) -m pip install --quiet --editable ".[$(EXTRAS)]" --group test --group lint
	@touch $@

$(VENV)/bin/python: $(DEVELOPMENT_INSTALL) ;

include $(wildcard make/*.mk)
