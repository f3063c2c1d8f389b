.PHONY: test-verify test-verify-more

# These make old stacks, so they need the network, and Linux on x86-64.
test-verify: $(PYTHON)
	$(PYTHON) -m pytest -m system -k "not more" tests/verify $(PYTEST_ARGS)

# More releases, each with a framework of its own to download. CI leaves these out.
test-verify-more: $(PYTHON)
	$(PYTHON) -m pytest -m system -k more tests/verify $(PYTEST_ARGS)
