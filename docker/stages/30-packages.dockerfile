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
