# Evaluation on a head and two workers in containers, and the fine-tuning benchmark (needs EXTRAS=all).
.PHONY: test-cluster benchmark-finetune

# images.mk is read later, so NATIVE_ARCH is known only at the second expansion.
.SECONDEXPANSION:
test-cluster: $(PYTHON) image-rllib-$$(NATIVE_ARCH)
	RAYVIVE_RLLIB_IMAGE=rayvive:rllib-$(NATIVE_ARCH) $(PYTHON) -m pytest -m system tests/cluster $(PYTEST_ARGS)

# Ray looks for cloud metadata addresses, so it gets a network with loopback alone.
benchmark-finetune: $(PYTHON)
	$(PYTHON) -m rayvive.isolation $(PYTHON) -m benchmarks.finetune --chart docs/fine-tuning.png
