# Where the legacy image gets Ray: rebuilt (the `ray-wheel` target), or published (amd64 only).
ARG LEGACY_RAY=rebuilt

FROM ray-wheel AS rebuilt-ray

FROM installer AS published-ray-download
COPY recipe/pins.bzl recipe/old_stack/pins.py docker/steps/download-published-ray.sh /steps/
ARG ARCH
ARG LEGACY_PYTHON
RUN --mount=type=secret,id=ca /steps/with-ca.sh /steps/download-published-ray.sh /wheels

FROM scratch AS published-ray
COPY --from=published-ray-download /wheels/ /

FROM ${LEGACY_RAY}-ray AS legacy-wheels

FROM --platform=linux/${ARCH} ${LEGACY_BASE} AS legacy
COPY docker/steps/with-ca.sh docker/steps/install-legacy.sh legacy/requirements.txt /opt/legacy/build/
RUN --mount=type=secret,id=ca --mount=from=legacy-wheels,target=/wheels \
    /opt/legacy/build/with-ca.sh /opt/legacy/build/install-legacy.sh /wheels
COPY legacy/ /opt/legacy/
RUN printf '%s\n' /opt/legacy 'import rayvive_legacy.hooks' \
    >"$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/rayvive_legacy.pth"
ENV HOME=/home/rayvive USER=rayvive
USER 1000:1000
WORKDIR /data
CMD ["python"]
