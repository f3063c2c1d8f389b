.PHONY: test-stacks test-stacks-all test-releases portable-wheels

# These make real stacks, so they need the network.
test-stacks: $(PYTHON)
	$(PYTHON) -m pytest -n 2 --dist loadgroup -m system -k "not further" tests/stacks $(PYTEST_ARGS)

# With every release, further algorithms, and the pins for other machines. CI leaves these out.
test-stacks-all: $(PYTHON)
	$(PYTHON) -m pytest -n 2 --dist loadgroup -m system tests/stacks $(PYTEST_ARGS)

# Every minor release on the portable core: restore, train, save and Tune, with TensorFlow and torch.
test-releases: $(PYTHON)
	$(PYTHON) -m pytest -n 2 -m system -k original_core_goes_on tests/stacks $(PYTEST_ARGS)

# In dist/, for each Arm system, the wheel of every release that has no original core there.
needing_wheels = $$($(PYTHON) -c 'from rayvive.real_ray.stacks import releases_here as on; \
	print(*(f"--release={r}" for r in on("portable", "$(1)") if r not in on("original", "$(1)")))')

portable-wheels: $(PYTHON)
	$(PYTHON) -m rayvive build --core portable --arch arm64 $(call needing_wheels,linux-aarch64)
	$(PYTHON) -m rayvive build --core portable --arch arm64 --system macos $(call needing_wheels,macos-aarch64)
	$(PYTHON) -m rayvive audit dist
