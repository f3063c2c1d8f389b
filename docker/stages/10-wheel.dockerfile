# Ray 0.8.5 needs GCC 9 or older. This image has 8.3 and every tool, so Debian 10's retired apt is not needed.
ARG TOOLCHAIN_BASE=python:${LEGACY_PYTHON}-buster

# On the builder's own platform, so that it can speak where a foreign program would not even start.
FROM --platform=${BUILDPLATFORM} ${BUILD_BASE} AS ray-native-check
COPY recipe/steps/check-native.sh /steps/
ARG ALLOW_EMULATION
ARG ARCH
ARG BUILDARCH
RUN /steps/check-native.sh "${ARCH}" "${BUILDARCH}" "${ALLOW_EMULATION}" && touch /checked

# /cache outlives a build. It holds downloads and compiled objects, and never Bazel's output base.
FROM --platform=linux/${ARCH} ${TOOLCHAIN_BASE} AS ray-toolchain
COPY --from=ray-native-check /checked /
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
    uv pip install --quiet --target /auditor "click>=8.2,<9" "packaging>=24" "pyelftools>=0.31,<1"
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
