.PHONY: test-stacks test-stacks-all benchmark-portable

# These make real stacks, so they need the network.
test-stacks: $(PYTHON)
	$(PYTHON) -m pytest -n 2 --dist loadgroup -m system -k "not further" tests/stacks $(PYTEST_ARGS)

# With the other releases that have a portable core, and the pins for other machines. CI leaves these out.
test-stacks-all: $(PYTHON)
	$(PYTHON) -m pytest -n 2 --dist loadgroup -m system tests/stacks $(PYTEST_ARGS)

benchmark-portable: $(PYTHON)
	$(PYTHON) -m benchmarks.portable
