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
