.PHONY: test-projects test-projects-arm64

# A small old project as a real stack and as an image. Needs the network and Docker.
test-projects: $(PYTHON) base-$(NATIVE_ARCH)
	docker/host/make-base.sh --python 3.9 rayvive-base:python3.9-$(NATIVE_ARCH)
	$(PYTHON) -m pytest -m system -k "not emulated" tests/projects $(PYTEST_ARGS)

# Its arm64 image, under QEMU.
test-projects-arm64: $(PYTHON) base-$(NATIVE_ARCH)
	docker/host/make-base.sh --python 3.9 rayvive-base:python3.9-$(NATIVE_ARCH)
	docker/host/make-base.sh --arch arm64 --python 3.9 rayvive-base:python3.9-arm64
	$(PYTHON) -m pytest -m system -k emulated tests/projects $(PYTEST_ARGS)
