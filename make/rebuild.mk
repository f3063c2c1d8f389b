# The rehearsal of the Ray rebuild, and the linters of everything that is not Python.
BAZELISK ?= $(wildcard ../shared/bazelisk/bazelisk-linux-$(NATIVE_ARCH))
REHEARSAL_TOOLCHAIN := rayvive-rehearsal:toolchain
CACHE_FOLDER := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rayvive

LINTERS := shellcheck buildifier actionlint
LINTER_FOLDER ?= $(CACHE_FOLDER)/linters
# The recipe's steps share variables, so they are checked through build_ray.sh, which sources them.
SHELL_SCRIPTS = $(shell git ls-files '*.sh' .ci/run ':!recipe/steps') recipe/steps/check-native.sh
STARLARK_FILES = $(shell git ls-files '*.bzl' '*.bazel' '*BUILD' '*BUILD.boost' '*WORKSPACE')

.PHONY: rehearse rehearsal-toolchain lint-recipe

rehearsal-toolchain: base-legacy
	docker/host/build.sh --quiet --load --tag $(REHEARSAL_TOOLCHAIN) --build-arg BASE=$(call quote,$(LEGACY_BASE)) - \
		<tests/rebuild/toolchain.dockerfile

rehearse: $(PYTHON) base-$(NATIVE_ARCH) base-arm64 rehearsal-toolchain
	$(if $(filter amd64,$(NATIVE_ARCH)),docker/host/install-tools.sh qemu)
	@mkdir -p $(call quote,$(CACHE_FOLDER))
	BAZELISK=$(call quote,$(abspath $(BAZELISK))) TOOLCHAIN_BASE=$(REHEARSAL_TOOLCHAIN) LEGACY_BASE=$(call quote,$(LEGACY_BASE)) \
		BUILD_BASE=$(call quote,$(BUILD_BASE)) ARM64_BASE=$(call quote,$(call base_for,arm64)) \
		$(PYTHON) -m pytest -v -n 2 --dist loadfile --basetemp $(call quote,$(CACHE_FOLDER)/rehearsal) \
		-m system tests/rebuild $(PYTEST_ARGS)
	@find $(call quote,$(CACHE_FOLDER)/rehearsal) -name 'rayvive_standin-*.whl' -path '*/stage*' -exec sha256sum {} +

lint-recipe: export PATH := $(LINTER_FOLDER)/bin:$(PATH)
lint-recipe:
	@for linter in $(LINTERS); do \
		command -v $$linter >/dev/null && continue; \
		command -v micromamba >/dev/null || \
			{ echo "error: Install $(LINTERS), or micromamba so that they are fetched." >&2; exit 3; }; \
		micromamba create --yes --quiet --prefix $(call quote,$(LINTER_FOLDER)) --channel conda-forge $(LINTERS) || exit; \
	done
	shellcheck --external-sources --check-sourced $(SHELL_SCRIPTS)
	buildifier -mode=check -lint=warn $(filter-out tests/%,$(STARLARK_FILES))
	@# The stand-in is written for Bazel 4, whose native rules today's buildifier warns of.
	buildifier -mode=check $(filter tests/%,$(STARLARK_FILES))
	actionlint
