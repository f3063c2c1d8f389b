# BASE is the image for the target platform, and BUILD_BASE the same image for the platform that builds.
ARG BASE=python:3.11-slim-bookworm
ARG BUILD_BASE=${BASE}
ARG LEGACY_PYTHON=3.7
ARG LEGACY_BASE=python:${LEGACY_PYTHON}-slim-bookworm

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
RUN /steps/system-files.sh /out
