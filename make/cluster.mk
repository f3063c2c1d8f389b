# Evaluation on a head and two workers in containers (needs EXTRAS=all).
.PHONY: test-cluster

# images.mk is read later, so NATIVE_ARCH is known only at the second expansion.
.SECONDEXPANSION:
test-cluster: $(PYTHON) image-rllib-$$(NATIVE_ARCH)
	RAYVIVE_RLLIB_IMAGE=rayvive:rllib-$(NATIVE_ARCH) $(PYTHON) -m pytest -m system tests/cluster $(PYTEST_ARGS)
