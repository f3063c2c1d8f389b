# `make smoke` and `make test` set up all they need in .venv.
# EXTRAS=all adds the heavy frameworks, whose tests skip without them. PYTHON= names a ready environment.
VENV ?= .venv
PYTHON ?= $(VENV)/bin/python
EXTRAS ?= build,plot,stacks,serve
export ORT_DISABLE_TELEMETRY := 1
export RAY_USAGE_STATS_ENABLED := 0

OWN_VENV := $(filter $(VENV)/bin/python,$(PYTHON))
BASE_INSTALL := $(if $(OWN_VENV),$(VENV)/.base)
DEVELOPMENT_INSTALL := $(if $(OWN_VENV),$(VENV)/.development-$(EXTRAS))
LIGHT_LINTERS = $(PYTHON) -m ruff check . && $(PYTHON) -m ruff format --check . && $(dir $(PYTHON))lint-imports

.PHONY: smoke quick test lint test-installs test-cpp test-exports

smoke: $(BASE_INSTALL)
	$(PYTHON) -m rayvive smoke agents

# The recorded agents, hostile and damaged input, the stored formats and the manual: no framework, no Ray.
QUICK_TESTS := tests/formats tests/runtime tests/networks tests/checkpoint tests/test_*.py

quick: $(PYTHON)
	$(LIGHT_LINTERS)
	$(PYTHON) -m pytest -q -n 2 --dist loadgroup -m "not system and not needs" $(QUICK_TESTS) $(PYTEST_ARGS)

test: $(PYTHON)
	$(PYTHON) -m pytest -n 2 --dist loadgroup -m "not system" $(PYTEST_ARGS)

# mypy reads the frameworks' own types, so this needs EXTRAS=all.
lint: $(PYTHON)
	$(LIGHT_LINTERS)
	$(PYTHON) -m mypy --strict src

test-installs: $(PYTHON)
	$(PYTHON) -m pytest -n 2 -m system tests/test_installs.py tests/test_metal_extra.py tests/compat tests/envs \
		tests/evaluation $(PYTEST_ARGS)

test-cpp: $(PYTHON)
	$(PYTHON) -m pytest -m system -k cpp tests/runtime $(PYTEST_ARGS)

# Every recorded policy, exported and run in four runtimes. CI leaves this out.
test-exports: $(PYTHON)
	$(PYTHON) -m pytest -n 2 --dist loadgroup -m system tests/runtime $(PYTEST_ARGS)

$(VENV)/.base: pyproject.toml
	@for python in python3 python3.14 python3.13 python3.12 python3.11; do \
		if $$python -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null; then \
			exec $$python -m venv $(VENV); \
		fi; \
	done; echo "error: rayvive needs Python 3.11 to 3.14, and none is on the PATH." >&2; exit 3
	$(PYTHON) -m pip install --quiet --editable .
	@touch $@

$(VENV)/.development-$(EXTRAS): $(VENV)/.base
	$(PYTHON) -m pip install --quiet "pip>=25.1"
	$(PYTHON) -m pip install --quiet --editable ".[$(EXTRAS)]" --group test --group lint \
		$(if $(filter all,$(EXTRAS)),--group frameworks)
	@touch $@

$(VENV)/bin/python: $(DEVELOPMENT_INSTALL) ;

include $(wildcard make/*.mk)
