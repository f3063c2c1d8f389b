# The images. Their bases are made here, with no registry, unless BASE= or LEGACY_BASE= names one.
quote = '$(subst ','\'',$(1))'
NATIVE_ARCH := $(if $(filter arm64 aarch64,$(shell uname -m)),arm64,amd64)
base_for = $(or $(BASE),rayvive-base:python3.11-$(1))
BUILD_BASE ?= $(call base_for,$(NATIVE_ARCH))

RAY_RELEASE ?= 0.8.5
LEGACY_FRAMEWORK ?= tf
# The portable stack is tested on arm64 with 3.9.
LEGACY_PYTHON ?= $(if $(filter portable,$(LEGACY_RAY)),3.9,3.7)
legacy_ray_for = $(or $(LEGACY_RAY),$(if $(filter amd64,$(1)),published,rebuilt))
OWN_LEGACY_BASE := $(if $(BASE)$(LEGACY_BASE),,yes)
GIVEN_LEGACY_BASE := $(or $(LEGACY_BASE),python:$(LEGACY_PYTHON)-slim-bookworm)
legacy_base_for = $(if $(OWN_LEGACY_BASE),rayvive-base:python$(LEGACY_PYTHON)-$(1),$(GIVEN_LEGACY_BASE))
LEGACY_BASE ?= $(call legacy_base_for,$(NATIVE_ARCH))
LEGACY_BUILD_BASE ?= $(LEGACY_BASE)

BASES := base-amd64 base-arm64
LEGACY_BASES := base-legacy-amd64 base-legacy-arm64
IMAGES := $(foreach target,runtime shim rllib,image-$(target)-amd64 image-$(target)-arm64)
LEGACY_IMAGES := image-legacy-amd64 image-legacy-arm64

.PHONY: dockerfiles buildx base-legacy images image-legacy smoke-images test-images test-arm64-images
.PHONY: $(BASES) $(LEGACY_BASES) $(IMAGES) $(LEGACY_IMAGES)

dockerfiles:
	sed -e '1s/.*/# Derived from Dockerfile by `make dockerfiles`. Edit that file, not this one./' \
		-e 's/^ARG ARCH=.*/ARG ARCH=arm64/' Dockerfile >Dockerfile.arm64

buildx:
	@docker/host/install-tools.sh buildx

$(BASES): base-%: buildx
	$(if $(BASE),,docker/host/make-base.sh --arch $* $(call base_for,$*))

$(LEGACY_BASES): base-legacy-%: buildx
	$(if $(OWN_LEGACY_BASE),docker/host/make-base.sh --arch $* --python $(call quote,$(LEGACY_PYTHON)) \
		$(call quote,$(call legacy_base_for,$*)))

base-legacy: base-legacy-$(NATIVE_ARCH)

# image-TARGET-ARCH builds rayvive:TARGET-ARCH.
$(filter %-amd64,$(IMAGES)): image-%-amd64: base-$(NATIVE_ARCH) base-amd64
	docker/host/build.sh --load --platform linux/amd64 --target $* --tag rayvive:$*-amd64 \
		--build-arg BASE=$(call quote,$(call base_for,amd64)) --build-arg BUILD_BASE=$(call quote,$(BUILD_BASE)) $(BUILD_FLAGS) .

$(filter %-arm64,$(IMAGES)): image-%-arm64: base-$(NATIVE_ARCH) base-arm64
	docker/host/build.sh --load --file Dockerfile.arm64 --target $* --tag rayvive:$*-arm64 \
		--build-arg BASE=$(call quote,$(call base_for,arm64)) --build-arg BUILD_BASE=$(call quote,$(BUILD_BASE)) $(BUILD_FLAGS) .

images: image-runtime-amd64 image-runtime-arm64

$(LEGACY_IMAGES): image-legacy-%: base-$(NATIVE_ARCH) base-legacy base-legacy-%
	$(if $(filter portable published rebuilt,$(call legacy_ray_for,$*)),,$(error LEGACY_RAY is portable, published or rebuilt))
	docker/host/build.sh --load $(if $(filter arm64,$*),--file Dockerfile.arm64,--platform linux/amd64) \
		--target legacy --tag rayvive:legacy-$* --build-arg LEGACY_RAY=$(call quote,$(call legacy_ray_for,$*)) \
		--build-arg LEGACY_PYTHON=$(call quote,$(LEGACY_PYTHON)) \
		--build-arg LEGACY_FRAMEWORK=$(call quote,$(LEGACY_FRAMEWORK)) \
		--build-arg LEGACY_BASE=$(call quote,$(call legacy_base_for,$*)) \
		--build-arg LEGACY_BUILD_BASE=$(call quote,$(LEGACY_BUILD_BASE)) \
		--build-arg RAY_RELEASE=$(call quote,$(RAY_RELEASE)) --build-arg BUILD_BASE=$(call quote,$(BUILD_BASE)) $(BUILD_FLAGS) .

image-legacy: image-legacy-$(NATIVE_ARCH)

# Other people's agents are mounted where they lie beside the checkout, and never enter an image.
SMOKE_CASES ?= agents $(wildcard ../shared/agents/wild/overcooked-selfplay-085)

smoke-images: images
	docker/host/smoke.sh rayvive:runtime-amd64 $(foreach case,$(SMOKE_CASES),$(call quote,$(case)))
	docker/host/smoke.sh rayvive:runtime-arm64 $(foreach case,$(SMOKE_CASES),$(call quote,$(case)))

# One build keeps about one core busy.
test-images: $(PYTHON) images
	$(MAKE) -j 2 image-rllib-$(NATIVE_ARCH) image-legacy image-shim-$(NATIVE_ARCH)
	$(PYTHON) -m pytest -n 2 -m system tests/images $(PYTEST_ARGS)

# On x86-64 these are emulated, and too slow for CI.
test-arm64-images: $(PYTHON) image-rllib-arm64
	$(MAKE) image-legacy-arm64 LEGACY_RAY=portable LEGACY_FRAMEWORK=torch
	$(MAKE) base-legacy-arm64 LEGACY_PYTHON=3.9
	$(if $(OWN_LEGACY_BASE),ARM64_PYTHON39_BASE=rayvive-base:python3.9-arm64) \
		$(PYTHON) -m pytest -v --durations 0 -m system tests/arm64_images $(PYTEST_ARGS)
