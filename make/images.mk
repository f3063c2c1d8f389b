# The images. Their bases are made here, with no registry, unless BASE= or LEGACY_BASE= names one.
NATIVE_ARCH := $(if $(filter arm64 aarch64,$(shell uname -m)),arm64,amd64)
base_for = $(or $(BASE),rayvive-base:python3.11-$(1))
BUILD_BASE ?= $(call base_for,$(NATIVE_ARCH))
LOCAL_LEGACY_BASE := rayvive-base:python3.7-$(NATIVE_ARCH)
LEGACY_BASE ?= $(if $(BASE),python:3.7-slim-bookworm,$(LOCAL_LEGACY_BASE))
LEGACY_RAY ?= $(if $(filter amd64,$(NATIVE_ARCH)),published,rebuilt)

BASES := base-amd64 base-arm64
IMAGES := $(foreach target,runtime shim rllib,image-$(target)-amd64 image-$(target)-arm64)

.PHONY: dockerfiles buildx base-legacy images image-legacy smoke-images test-images $(BASES) $(IMAGES)

dockerfiles:
	sed -e '1s/.*/# Derived from Dockerfile by `make dockerfiles`. Edit that file, not this one./' \
		-e 's/^ARG ARCH=.*/ARG ARCH=arm64/' Dockerfile >Dockerfile.arm64

buildx:
	@docker/host/install-tools.sh buildx

$(BASES): base-%: buildx
	$(if $(BASE),,docker/host/make-base.sh --arch $* $(call base_for,$*))

base-legacy: buildx
	$(if $(filter $(LOCAL_LEGACY_BASE),$(LEGACY_BASE)),docker/host/make-base.sh --python 3.7 $(LEGACY_BASE))

# image-TARGET-ARCH builds rayvive:TARGET-ARCH.
$(filter %-amd64,$(IMAGES)): image-%-amd64: base-$(NATIVE_ARCH) base-amd64
	docker/host/build.sh --load --platform linux/amd64 --target $* --tag rayvive:$*-amd64 \
		--build-arg BASE=$(call base_for,amd64) --build-arg BUILD_BASE=$(BUILD_BASE) $(BUILD_FLAGS) .

$(filter %-arm64,$(IMAGES)): image-%-arm64: base-$(NATIVE_ARCH) base-arm64
	docker/host/build.sh --load --file Dockerfile.arm64 --target $* --tag rayvive:$*-arm64 \
		--build-arg BASE=$(call base_for,arm64) --build-arg BUILD_BASE=$(BUILD_BASE) $(BUILD_FLAGS) .

images: image-runtime-amd64 image-runtime-arm64

image-legacy: base-$(NATIVE_ARCH) base-legacy
	docker/host/build.sh --load --target legacy --tag rayvive:legacy-$(NATIVE_ARCH) \
		--build-arg BUILD_BASE=$(BUILD_BASE) --build-arg LEGACY_BASE=$(LEGACY_BASE) \
		--build-arg LEGACY_RAY=$(LEGACY_RAY) $(BUILD_FLAGS) .

# Other people's agents are mounted where they lie beside the checkout, and never enter an image.
SMOKE_CASES ?= agents $(wildcard ../shared/agents/wild/overcooked-selfplay-085)

smoke-images: images
	docker/host/smoke.sh rayvive:runtime-amd64 $(SMOKE_CASES)
	docker/host/smoke.sh rayvive:runtime-arm64 $(SMOKE_CASES)

# One build keeps about one core busy.
test-images: $(PYTHON) images
	$(MAKE) -j 2 image-rllib-$(NATIVE_ARCH) image-legacy image-shim-$(NATIVE_ARCH)
	$(PYTHON) -m pytest -n 2 -m system tests/images tests/compat_image $(PYTEST_ARGS)
