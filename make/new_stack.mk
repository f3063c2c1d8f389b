.PHONY: benchmark-new-stack

benchmark-new-stack: $(PYTHON)
	$(PYTHON) -m rayvive.isolation $(PYTHON) -m benchmarks.new_stack
