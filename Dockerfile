# Generated from docker/stages/ by `make dockerfiles`. Edit those files, not this one.
#
#   runtime (default)  the base install of rayvive
#   shim               runtime with TensorFlow, for model files and old scripts
#   rllib              runtime with today's RLlib and a CPU torch, for training and clusters
#   ray-wheel          only the rebuilt Ray wheels, for --output
#   legacy             old Python, Ray 0.8.5 and TensorFlow
#
# Needs BuildKit, the default since Docker 23. docs/images.md lists the build arguments.

ARG ARCH=${TARGETARCH}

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
RUN --mount=type=secret,id=ca /steps/with-ca.sh /steps/install-packages.sh -r /requirements/base.txt

FROM environment AS shim-packages
COPY --from=requirements /requirements/tensorflow.txt /requirements/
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
