# Every image of the project. After a change here, `make dockerfiles` derives Dockerfile.arm64.
#
#   runtime (default)  the base install of rayvive, and `rayvive serve`
#   shim               runtime with TensorFlow, for model files and old scripts
#   rllib              runtime with today's RLlib and a CPU torch, for training and clusters
#   ray-wheel          only the rebuilt Ray wheels, for --output
#   legacy             an old Python, an old Ray and TensorFlow, and torch if asked for
#
# Needs BuildKit, the default since Docker 23. docs/building.md lists the build arguments.

ARG ARCH=${TARGETARCH}

# BASE is the image for the target platform, and BUILD_BASE the same image for the platform that builds.
ARG BASE=python:3.11-slim-bookworm
ARG BUILD_BASE=${BASE}
ARG LEGACY_PYTHON=3.7
ARG LEGACY_BASE=python:${LEGACY_PYTHON}-slim-bookworm
ARG LEGACY_BUILD_BASE=${LEGACY_BASE}

# Ray 0.8.5 needs GCC 9 or older. This image has 8.3 and every tool, so Debian 10's retired apt is not needed.
ARG TOOLCHAIN_BASE=python:${LEGACY_PYTHON}-buster

# Where the legacy image gets Ray: rebuilt (the `ray-wheel` target), published (amd64 only),
# or portable (RLlib and Tune on a later core, with no compile).
ARG LEGACY_RAY=rebuilt
# Any other release needs LEGACY_RAY=portable.
ARG RAY_RELEASE=0.8.5
# tf, or torch to have both.
ARG LEGACY_FRAMEWORK=tf

FROM --platform=linux/${ARCH} ${BASE} AS base

# Packages for every architecture are installed on the platform that builds, so no emulator is needed.
FROM --platform=${BUILDPLATFORM} ${BUILD_BASE} AS installer
COPY docker/steps/with-ca.sh /steps/
RUN --mount=type=secret,id=ca /steps/with-ca.sh \
    python3 -m pip install --no-cache-dir --root-user-action=ignore --target /opt/tools "uv>=0.9.10,<0.14"
ENV PATH=/opt/tools/bin:${PATH} UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never

# What every image gains besides its packages: a user, and byte code for the standard library.
FROM installer AS system-files
COPY docker/steps/system-files.sh /steps/
RUN /steps/system-files.sh /out /opt/rayvive

# On the builder's own platform, so that it can speak where a foreign program would not even start.
FROM --platform=${BUILDPLATFORM} ${BUILD_BASE} AS ray-native-check
COPY docker/steps/check-release.sh recipe/steps/check-native.sh /steps/
ARG ALLOW_EMULATION
ARG ARCH
ARG BUILDARCH
ARG RAY_RELEASE
RUN /steps/check-release.sh
RUN /steps/check-native.sh "${ARCH}" "${BUILDARCH}" "${ALLOW_EMULATION}" && touch /checked

# /cache outlives a build. It holds downloads and compiled objects, and never Bazel's output base.
FROM --platform=linux/${ARCH} ${TOOLCHAIN_BASE} AS ray-toolchain
COPY --from=ray-native-check /checked /
# Debian 10's own certificates date from June 2020.
RUN --mount=from=ray-native-check,source=/etc/ssl/certs,target=/current \
    cat /current/ca-certificates.crt >>/etc/ssl/certs/ca-certificates.crt
COPY docker/steps/with-ca.sh /steps/
WORKDIR /rayvive
COPY build_ray.sh WORKSPACE BUILD ./
COPY recipe recipe
ARG ALLOW_EMULATION
ARG CACHE_NAME=ray
ENV BUILD_RAY="/steps/with-ca.sh ./build_ray.sh --work /work --cache /cache/${CACHE_NAME} ${ALLOW_EMULATION:+--allow-emulation}"
RUN --mount=type=cache,target=/cache,sharing=locked --mount=type=secret,id=ca \
    ${BUILD_RAY} toolchain

FROM ray-toolchain AS ray-sources
ARG ANY_COMMIT
RUN --mount=type=cache,target=/cache,sharing=locked --mount=type=secret,id=ca \
    ${BUILD_RAY} ${ANY_COMMIT:+--any-commit} sources

FROM ray-sources AS ray-build
COPY legacy/requirements.txt legacy/
ARG HEAP_MB
ARG JOBS
RUN --mount=type=cache,target=/cache,sharing=locked --mount=type=secret,id=ca \
    ${BUILD_RAY} ${JOBS:+--jobs "$JOBS"} ${HEAP_MB:+--heap "$HEAP_MB"} --output /wheels wheel

FROM installer AS ray-audit
RUN --mount=type=secret,id=ca /steps/with-ca.sh \
    uv pip install --quiet --target /auditor "auditwheel>=6.1,<7" "click>=8.2,<9" "installer>=0.7,<2" "packaging>=24"
COPY src/rayvive /auditor/rayvive
COPY --from=ray-build /wheels /wheels
RUN echo "==> Auditing" && PYTHONPATH=/auditor python3 -m rayvive audit /wheels

# A clean image with no compiler. The wheel under test is the one whose version has a local label.
FROM --platform=linux/${ARCH} ${LEGACY_BASE} AS ray-smoke-test
COPY docker/steps/with-ca.sh recipe/old_stack/smoke_wheel.py /steps/
COPY --from=ray-audit /wheels /wheels
RUN --mount=type=secret,id=ca echo "==> Installing in a clean image" \
    && /steps/with-ca.sh python3 -m pip install --quiet --no-cache-dir --disable-pip-version-check \
        --constraint /wheels/constraints.txt /wheels/*.whl
RUN echo "==> Running the smoke test" \
    && python3 /steps/smoke_wheel.py "$(basename /wheels/*+*.whl | cut -d - -f 1)"

# Taken from the last stage, so that no wheel leaves without its audit and its smoke test.
FROM --platform=linux/${ARCH} scratch AS ray-wheel
COPY --from=ray-smoke-test /wheels /

FROM ray-wheel AS rebuilt-ray

FROM installer AS published-ray-download
COPY recipe/pins.bzl recipe/old_stack/pins.py docker/steps/download-published-ray.sh \
    docker/steps/check-release.sh /steps/
ARG ARCH
ARG LEGACY_PYTHON
ARG RAY_RELEASE
RUN /steps/check-release.sh
RUN --mount=type=secret,id=ca /steps/with-ca.sh /steps/download-published-ray.sh /wheels

FROM scratch AS published-ray
COPY --from=published-ray-download /wheels/ /

FROM ${LEGACY_RAY}-ray AS legacy-wheels

FROM --platform=linux/${ARCH} ${LEGACY_BASE} AS rebuilt-stack
COPY docker/steps/with-ca.sh docker/steps/install-legacy.sh docker/requirements/legacy-torch.txt \
    legacy/requirements.txt /opt/legacy/build/
ARG LEGACY_FRAMEWORK
RUN --mount=type=secret,id=ca --mount=from=legacy-wheels,target=/wheels \
    /opt/legacy/build/with-ca.sh /opt/legacy/build/install-legacy.sh /wheels
COPY legacy/ /opt/legacy/
RUN printf '%s\n' /opt/legacy 'import rayvive_legacy.hooks' \
    >"$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/rayvive_legacy.pth"

FROM rebuilt-stack AS published-stack

FROM installer AS portable-packages
COPY docker/steps/install-portable.sh /steps/
COPY LICENSE /checkout/
COPY legacy/rayvive_legacy /checkout/legacy/rayvive_legacy
COPY src/rayvive /checkout/src/rayvive
ARG ARCH
ARG LEGACY_FRAMEWORK
ARG LEGACY_PYTHON
ARG RAY_RELEASE
RUN --mount=type=secret,id=ca /steps/with-ca.sh /steps/install-portable.sh /checkout /out

FROM --platform=${BUILDPLATFORM} ${LEGACY_BUILD_BASE} AS portable-python
COPY docker/steps/system-files.sh docker/steps/portable-python.sh /steps/
RUN /steps/system-files.sh /out /opt/legacy/env
ARG LEGACY_PYTHON
RUN --mount=from=portable-packages,source=/out,target=/packages,rw /steps/portable-python.sh /packages /out

FROM --platform=linux/${ARCH} ${LEGACY_BASE} AS portable-stack
COPY --from=portable-packages /out/ /
COPY --from=portable-python /out/ /
ENV PATH=/opt/legacy/env/bin:${PATH}

FROM ${LEGACY_RAY}-stack AS legacy
ENV HOME=/home/rayvive USER=rayvive
USER 1000:1000
WORKDIR /data
CMD ["python"]

# Later stages copy these lists, so that only a change of dependencies installs them again.
FROM installer AS requirements
COPY docker/steps/list_requirements.py /steps/
COPY pyproject.toml /
RUN python3 /steps/list_requirements.py /pyproject.toml /requirements

FROM installer AS environment
RUN python3 -m venv --without-pip --system-site-packages /opt/rayvive
COPY docker/steps/install-packages.sh /steps/
COPY --from=requirements /requirements/base.txt /requirements/
ARG ARCH

FROM environment AS runtime-packages
COPY --from=requirements /requirements/serve.txt /requirements/
RUN --mount=type=secret,id=ca /steps/with-ca.sh /steps/install-packages.sh \
    -r /requirements/base.txt -r /requirements/serve.txt

FROM environment AS shim-packages
COPY --from=requirements /requirements/tensorflow.txt /requirements/
COPY docker/requirements/old-scripts.txt /requirements/
COPY docker/steps/install-shim.sh /steps/
RUN --mount=type=secret,id=ca /steps/with-ca.sh /steps/install-shim.sh

FROM environment AS rllib-packages
COPY --from=requirements /requirements/rllib.txt /requirements/torch.txt /requirements/
COPY docker/steps/install-rllib.sh docker/steps/conda_torch.py /steps/
COPY docker/requirements/cluster-node.txt docker/requirements/cpu-torch.txt /requirements/
# cpu, or cuda for PyPI's current torch with its several GB of CUDA libraries.
ARG TORCH=cpu
RUN --mount=type=secret,id=ca /steps/with-ca.sh /steps/install-rllib.sh "${TORCH}"

# Ray's cluster launcher calls ssh and rsync inside the container.
FROM installer AS cluster-tools
COPY docker/steps/unpack-debs.sh /steps/
ARG ARCH
RUN --mount=from=base,target=/base /steps/unpack-debs.sh /base /out openssh-client rsync

FROM environment AS rayvive-package
RUN --mount=type=secret,id=ca --mount=target=/source /steps/with-ca.sh \
    uv pip install --python /opt/rayvive --no-deps --compile-bytecode /source

FROM base AS system
COPY --from=system-files /out/ /
ENV PATH=/opt/rayvive/bin:${PATH} HOME=/home/rayvive USER=rayvive \
    ORT_DISABLE_TELEMETRY=1 RAY_USAGE_STATS_ENABLED=0
USER 1000:1000
WORKDIR /data
ENTRYPOINT ["rayvive"]
CMD ["--help"]

FROM system AS shim
COPY --from=shim-packages /opt/rayvive /opt/rayvive
COPY --from=rayvive-package /opt/rayvive /opt/rayvive

FROM system AS rllib
COPY --from=cluster-tools /out/ /
COPY --from=rllib-packages /opt/rayvive /opt/rayvive
COPY --from=rayvive-package /opt/rayvive /opt/rayvive
# conda-forge's torch needs its own, newer C++ library, also when another package loads one first.
ENV LD_LIBRARY_PATH=/opt/rayvive/lib

# The last stage is the default target.
FROM system AS runtime
COPY --from=runtime-packages /opt/rayvive /opt/rayvive
COPY --from=rayvive-package /opt/rayvive /opt/rayvive
