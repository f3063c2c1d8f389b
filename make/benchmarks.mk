# The figures of docs/performance.md. These need EXTRAS=all, and x86-64 Linux for the peers.
.PHONY: benchmark benchmark-serve benchmark-new-stack benchmark-finetune

# Ray looks for cloud metadata addresses, so it gets a network with loopback alone.
ISOLATED = $(PYTHON) -m rayvive.isolation $(PYTHON)

benchmark: $(PYTHON)
	PATH="$(abspath $(dir $(PYTHON))):$$PATH" $(PYTHON) -m benchmarks.speed --chart docs/speed.png
	$(PYTHON) -m benchmarks.interfaces
	$(PYTHON) -m benchmarks.loading
	$(PYTHON) -m benchmarks.converting

benchmark-serve: $(PYTHON)
	$(PYTHON) -m pip install --quiet "ray[serve]"
	$(ISOLATED) -m benchmarks.serve

benchmark-new-stack: $(PYTHON)
	$(ISOLATED) -m benchmarks.new_stack

benchmark-finetune: $(PYTHON)
	$(ISOLATED) -m benchmarks.finetune --chart docs/fine-tuning.png --old-python \
		"$$($(PYTHON) -c "from rayvive.real_ray.stacks import cached_stack; print(cached_stack('0.8.5'))")"
