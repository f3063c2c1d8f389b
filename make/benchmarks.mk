# The table of docs/performance.md, or one section of it, as in benchmark-serve. These need EXTRAS=all.
.PHONY: benchmark benchmark-peers

BENCHMARKS = PATH="$(abspath $(dir $(PYTHON))):$$PATH" $(PYTHON) -m benchmarks

benchmark: benchmark-peers
	@$(BENCHMARKS)

benchmark-%: benchmark-peers
	@$(BENCHMARKS) $*

benchmark-peers: $(PYTHON)
	$(PYTHON) -m pip install --quiet "ray[serve]"
